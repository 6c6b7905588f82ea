#include "interpreter/host/scheduling/latch.h"

#include <algorithm>
#include <cstdio>
#include <thread>
#include <utility>

#include "interpreter/host/interpreters/crash_report.h"
#include "interpreter/host/interpreters/polling.h"
#include "interpreter/host/interpreters/process.h"

namespace torch_deploy::internal {

thread_local void (*while_waiting)() = nullptr;

void CheckWait() {
  if (MustStopWaiting()) throw Error(Error::Kind::kClosed, "The process is exiting.");
  if (const std::string* report = CrashReport()) throw Error(Error::Kind::kBroken, *report);
  if (while_waiting) while_waiting();
}

std::shared_ptr<void> AcquireFlag(std::atomic<bool>& is_taken) {
  while (is_taken.exchange(true)) {
    std::this_thread::sleep_for(kCheckInterval / 10);
    CheckWait();
  }
  return {nullptr, [&is_taken](void*) { is_taken = false; }};
}

void RunAll(const Callbacks& callbacks) {
  for (const auto& callback : callbacks) {
    try {
      callback();
    } catch (const std::exception& error) {
      fprintf(stderr, "torch_deploy: a future's callback threw %s\n", error.what());
    }
  }
}

Callbacks Latch::Set() {
  std::unique_lock lock(mutex_);
  is_set_ = true;
  Callbacks callbacks = std::exchange(callbacks_, {});
  lock.unlock();
  changed_.notify_all();
  return callbacks;
}

bool Latch::WaitUntil(Clock::time_point limit) {
  if (!is_set_) PollBriefly([&] { return is_set_ || Clock::now() >= limit; });
  while (!is_set_) {
    const Clock::time_point until = std::min(limit, Clock::now() + kCheckInterval);
    std::unique_lock lock(mutex_);
    if (changed_.wait_until(lock, until, [this] { return IsSet(); })) break;
    lock.unlock();
    CheckWait();
    if (until == limit) break;
  }
  return is_set_;
}

void Latch::OnSet(std::function<void()> callback) {
  {
    const std::lock_guard lock(mutex_);
    if (!is_set_) return callbacks_.push_back(std::move(callback));
  }
  callback();
}

}  // namespace torch_deploy::internal
