#pragma once

#include <pthread.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "interpreter/abi.h"
#include "interpreter/host/interpreters/guest_services.h"
#include "interpreter/host/interpreters/loans.h"
#include "interpreter/host/payload/layout.h"
#include "interpreter/host/values/message.h"

namespace torch_deploy::loader {
class Namespace;
}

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
// noted, and never destroy it once it has started: its tensors may outlive it.
class Guest {
 public:
  // Runs a job on the interpreter's thread, later and without its GIL.
  using Post = std::function<void(std::function<void()>)>;

  // `on_release` is called, on any thread, when TakeReleased() has something new.
  Guest(Post post, std::function<void()> on_release);

  // Loads libpython and the payload, and starts Python. Throws.
  void Start(const Layout& layout, void (*after_load)());
  // From its start until Finalize().
  bool is_running() const { return table_; }
  // One reply for each of `arguments`. With the serial 0, also from another thread.
  std::vector<Reply> Dispatch(uint64_t serial, const Request& request,
                              const std::vector<const Message*>& arguments);
  // Finalizes Python, if it runs. Returns why it could not.
  std::optional<std::string> Finalize();
  // Finalizes Python, and gives back all that the guest has. Returns why it could not.
  std::optional<std::string> End();

  // Tensors that the guest has let go of. Dropping them may run anybody's deleter, which under
  // this interpreter's GIL could deadlock.
  std::vector<Tensor> TakeReleased() { return loans_.TakeReturned(); }
  // Whether it has been lent pinned memory, which a GPU copies from in its own time.
  bool has_borrowed_pinned() const { return has_borrowed_pinned_; }
  // From any thread: where its questions go, and its index there.
  void Attach(std::shared_ptr<GuestServices> services, int index);
  // From another thread. Blocks until the request has been told.
  void Interrupt(uint64_t serial);
  // From any thread, without waiting: where its own thread is in the user's code, or nothing.
  std::string Stack();

  // These three are safe in a signal handler, on any thread.
  int index() const { return index_; }
  bool KnowsThisThread() const {
    const TdGuest* table = table_;
    return table && table->knows_this_thread();
  }
  void PrintStack() const {
    if (const TdGuest* table = table_) table->print_stack();
  }

 private:
  class Visit;

  static void OnReply(void* context, int kind, const TdMessage* message);
  static void OnWake(void* context);
  static void OnRelease(void* context, void* owner);
  static const TdMessage* OnAsk(void* context, const char* service, TdBytes key,
                                const TdMessage* message);
  void ReleaseUnused(const TdGuest* table);
  Message Receive(const TdMessage& message);

  const Post post_;
  const TdHost host_;
  std::atomic<const TdGuest*> table_ = nullptr;
  pthread_t thread_{};
  std::atomic<bool> has_borrowed_pinned_ = false;

  Loans loans_;
  loader::Namespace* libraries_ = nullptr;

  std::mutex mutex_;
  int visits_ = 0;
  std::condition_variable visit_ended_;
  std::shared_ptr<GuestServices> services_;
  std::atomic<int> index_ = 0;
};

}  // namespace torch_deploy::internal
