#pragma once

#include <sys/types.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "interpreter/host/interpreters/guest.h"
#include "interpreter/host/payload/layout.h"
#include "torch_deploy/value.h"

namespace torch_deploy::internal {

// A guest and the one thread that runs all its code, so that thread-local state, such as torch's
// grad mode and CUDA stream, stays as it was set. The thread exits after End(), and this
// object stays for good, so that a pointer to it is always valid.
class Interpreter {
 public:
  // Starts the thread. Python starts with Start().
  explicit Interpreter(Layout layout);

  // The one whose thread this is, if any.
  static Interpreter* Current();
  Guest& guest() { return guest_; }

  // From any thread. Jobs run in order, and must not throw. After End() they still run, perhaps on
  // another thread, and what they ask of the guest fails.
  void Post(std::function<void()> job);
  static uint64_t NewSerial() { return ++last_serial_; }
  // From any thread, without waiting.
  void Interrupt(uint64_t serial);
  // From any thread: has it forget an object. Those that come close together share one collection.
  void Drop(uint64_t number, bool collects);
  // From any other thread: calls a function of the guest on this one. Throws.
  Message Inspect(const std::string& function, const Message& arguments);
  // From any thread, as a fatal signal would: the running call and all later ones fail with
  // `cause`, and End() waits for no thread and runs no exit handler.
  void Kill(const std::string& cause);
  // Kill() calls this once, on its own thread.
  void OnKilled(std::function<void(const std::string& cause)> callback);

  // From any thread, as the process exits: interrupts what runs, then ends as Python does, and runs
  // nothing more.
  void BeginStop();
  // The deadline is for a call. Threads and exit handlers get all the time that they need.
  void WaitUntilStopped(Clock::time_point deadline);
  bool IsStuck() const { return running_serial_ && !is_ending_ && !is_abandoned_; }
  // From any other thread, if it is stuck in a call: runs the exit handlers and flushes files.
  void FinishBesideCall();
  // From any thread: gives that deadline to the threads and exit handlers of End() too.
  void Abandon();

  // The rest is for jobs.
  // Throws.
  void Start();
  // Ends as a process does, and gives back all that it has. If some of that must be kept, returns
  // why. Every interpreter needs this, started or not.
  std::optional<std::string> End();
  std::vector<Reply> Dispatch(uint64_t serial, const Request& request,
                              const std::vector<const Message*>& arguments);
  // Runs a request that the pool's other interpreters have had, and keeps no handle. Throws.
  Message Repeat(Request request, const Message& arguments);
  // Calls "module:name" below the package _torch_deploy_guest. Throws.
  void CallGuest(const char* function, const Args& args = {});
  void DropNow(const std::vector<uint64_t>& numbers, bool collects);

 private:
  void Run();
  [[noreturn]] void Stop();
  void FinishPython();
  void OnReleased();
  void DropReleasedOnCpu();
  void DropReleased();

  // Until it has started.
  std::optional<Layout> layout_;
  const pid_t process_;
  Guest guest_;
  // One for the process, so that a serial also tells interpreters apart.
  static inline std::atomic<uint64_t> last_serial_ = 0;
  std::atomic<uint64_t> running_serial_ = 0;
  std::atomic<bool> must_stop_ = false;
  std::atomic<bool> is_ending_ = false;
  std::atomic<bool> is_abandoned_ = false;
  std::atomic<bool> is_killed_ = false;
  // Those that the GPU may still be using.
  std::vector<Tensor> released_on_gpu_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> jobs_;
  // For polling, which would keep the lock from those who post.
  std::atomic<bool> has_jobs_ = false;
  std::vector<uint64_t> dropped_;
  bool must_collect_ = false;
  bool has_released_ = false;
  bool has_ended_ = false;
  bool has_thread_ = true;
  std::string cause_of_death_;
  std::function<void(const std::string&)> on_killed_;
};

}  // namespace torch_deploy::internal
