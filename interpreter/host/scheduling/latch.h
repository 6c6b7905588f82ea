// How a caller waits for anything, so that Ctrl-C and the process's exit end every wait.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "torch_deploy/options.h"

namespace torch_deploy::internal {

constexpr auto kCheckInterval = std::chrono::milliseconds(100);

// Runs now and then while this thread waits. What it throws ends the wait.
extern thread_local void (*while_waiting)();

// Throws if this thread should wait no longer.
void CheckWait();

// Waits until `is_taken` is false, and has it true until the result is dropped.
[[nodiscard]] std::shared_ptr<void> AcquireFlag(std::atomic<bool>& is_taken);

using Callbacks = std::vector<std::function<void()>>;
// Prints what they throw.
void RunAll(const Callbacks& callbacks);

// Something that happens once.
class Latch {
 public:
  // Wakes the waiters. Returns the callbacks, for the caller to run where they delay nobody.
  [[nodiscard]] Callbacks Set();
  bool IsSet() const { return is_set_; }
  // Returns whether it is set. Throws what CheckWait() does.
  bool WaitUntil(Clock::time_point limit = Clock::time_point::max());
  // At once, if it is set.
  void OnSet(std::function<void()> callback);

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<bool> is_set_ = false;
  Callbacks callbacks_;
};

}  // namespace torch_deploy::internal
