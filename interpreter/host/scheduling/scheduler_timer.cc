// The part of the scheduler that time drives: deadlines, batches that are due, and deadlocks.
#include <algorithm>
#include <thread>

#include "interpreter/host/interpreters/process.h"
#include "interpreter/host/scheduling/scheduler.h"

namespace torch_deploy::internal {
namespace {

// Nobody can tell what a holder is waiting for. One that has left its interpreter unused for this
// long, while a call was waited for that can run nowhere else, is taken to wait for that call.
constexpr auto kPatience = std::chrono::seconds(5);
constexpr auto kLongestSleep = std::chrono::seconds(1);

Error Deadlock() {
  return Error(Error::Kind::kDeadlock,
               "Every interpreter that could run this call is held by a lease or a paused stream,"
               " whose holder has not used it for " +
                   std::to_string(kPatience.count()) +
                   " seconds and may be waiting for this very call. End the lease or the stream"
                   " first, or add interpreters. A call with a timeout waits for that long.");
}

}  // namespace

// Only if it must wake sooner than it would.
void Scheduler::WakeTimer() {
  Clock::time_point next = queue_.NextBatchTime().value_or(Clock::time_point::max());
  if (!deadlines_.empty()) next = std::min(next, deadlines_.begin()->first.first);
  if (timer_time_) {
    if (next < *timer_time_) timer_changed_.notify_all();
  } else if (!queue_.empty() || !deadlines_.empty()) {
    timer_time_ = next;
    RunAside([self = shared_from_this()] { self->RunTimer(); });
  }
}

void Scheduler::RunTimer() {
  std::unique_lock lock(mutex_);
  Clock::time_point next_stall_check = Clock::now();
  while (!IsExiting() && (!is_closed_ || unended_count_ > 0)) {
    const Clock::time_point now = Clock::now();
    timer_time_ = now;
    std::vector<Aftermath> aftermaths;
    while (!deadlines_.empty() && deadlines_.begin()->first.first <= now) {
      aftermaths.push_back(Abort(*deadlines_.begin()->second, DeadlineExceeded()));
    }
    if (next_stall_check <= now) {
      RefuseStalledTasks(now, aftermaths);
      next_stall_check = now + kLongestSleep;
    }
    queue_.ReleaseBatches(now);
    StartWhatCanRun();
    if (aftermaths.empty()) {
      timer_time_ = std::min(next_stall_check, queue_.NextBatchTime().value_or(next_stall_check));
      if (!deadlines_.empty())
        timer_time_ = std::min(*timer_time_, deadlines_.begin()->first.first);
      timer_changed_.wait_until(lock, *timer_time_);
      continue;
    }
    lock.unlock();
    // A callback or a tensor's deleter may take any time, so each task's get a thread.
    for (Aftermath& each : aftermaths) {
      if (each.callbacks.empty() && each.work.arguments.tensors.empty()) continue;
      RunAside([kept = std::make_shared<Aftermath>(std::move(each))] { RunAll(kept->callbacks); });
    }
    aftermaths.clear();
    lock.lock();
  }
}

void Scheduler::RefuseStalledTasks(Clock::time_point now, std::vector<Aftermath>& aftermaths) {
  const auto is_stalled = [&](const Slot& slot) {
    return !slot.holds.empty() && slot.unused_since && now - *slot.unused_since >= kPatience;
  };
  if (std::none_of(slots_.begin(), slots_.end(), is_stalled)) return;
  for (const std::shared_ptr<Task>& task : queue_.All()) {
    if (task->routing.deadline || now - task->awaited_since.value_or(now) < kPatience) continue;
    const auto blocks = [&](const Slot& slot) {
      return is_stalled(slot) && !MayRunBeside(*task, slot.holds);
    };
    const int place = task->routing.interpreter;
    if (place == kAnyInterpreter ? std::all_of(slots_.begin(), slots_.end(), blocks)
                                 : blocks(slots_[place])) {
      aftermaths.push_back(Abort(*task, Deadlock()));
    }
  }
}

}  // namespace torch_deploy::internal
