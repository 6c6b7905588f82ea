#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "interpreter/abi.h"
#include "interpreter/host/interpreters/guest_services.h"
#include "interpreter/host/interpreters/message.h"
#include "interpreter/host/payload/layout.h"

namespace torch_deploy::internal {

// See TdRequest.
struct Request {
  const char* operation = "call";
  uint64_t target = 0;
  std::string path;
  uint64_t result = 0;
  std::optional<void*> stream = {};
  bool shares_arguments = false;
  int choices = 0;
  bool may_suspend = false;
  std::shared_ptr<const Message> settings = {};
};

struct Reply {
  Outcome outcome;
  // The objects that the guest now keeps for us. `outcome` has none yet.
  std::vector<uint64_t> handles;
  bool is_pending = false;
};

// The host's end of abi.h, for one interpreter. Use it on that interpreter's thread, except where
// noted, and never destroy it once it has started.
class Guest {
 public:
  // Runs a job on the interpreter's thread, later and without its GIL.
  using Post = std::function<void(std::function<void()>)>;

  explicit Guest(Post post);

  // Loads libpython and the payload, and starts Python. Throws.
  void Start(const Layout& layout, void (*after_load)());
  bool has_started() const { return table_; }
  // One reply for each of `arguments`. With the serial 0, also from another thread.
  std::vector<Reply> Dispatch(uint64_t serial, const Request& request,
                              const std::vector<const Message*>& arguments);
  void Stop() const;

  // Tensors that the guest has let go of. Dropping them may run anybody's deleter, which under
  // this interpreter's GIL could deadlock.
  std::vector<Tensor> TakeReleased();
  // Whether it has been lent pinned memory in this pool, which a GPU copies from in its own time.
  bool has_borrowed_pinned() const { return has_borrowed_pinned_; }
  // From any thread: where its questions go, and its index there.
  void Attach(std::shared_ptr<GuestServices> services, int index);
  // From another thread. Blocks until the request has been told.
  void Interrupt(uint64_t serial) const;
  // From any thread, without waiting: where its own thread is in the user's code, or nothing.
  std::string Stack() const;

  // These three are safe in a signal handler, on any thread. The index is that in its last pool.
  int index() const { return index_; }
  bool KnowsThisThread() const { return has_started() && table_->knows_this_thread(); }
  void PrintStack() const {
    if (has_started()) table_->print_stack();
  }

  // Called, on any thread, when TakeReleased() has something new.
  std::function<void()> on_release;

 private:
  static void OnReply(void* context, int kind, const TdMessage* message);
  static void OnWake(void* context);
  static void OnRelease(void* context, void* owner);
  static const TdMessage* OnAsk(void* context, const char* service, TdBytes key,
                                const TdMessage* message);
  Message Receive(const TdMessage& message);

  const Post post_;
  const TdHost host_;
  const TdGuest* table_ = nullptr;
  pthread_t thread_{};
  std::atomic<bool> has_borrowed_pinned_ = false;

  std::mutex mutex_;
  std::vector<Tensor> released_;
  std::shared_ptr<GuestServices> services_;
  std::atomic<int> index_ = 0;
};

}  // namespace torch_deploy::internal
