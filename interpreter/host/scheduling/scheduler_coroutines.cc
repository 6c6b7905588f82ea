// The part of the scheduler for calls that wait on an interpreter's event loop. Such a call stays
// suspended while other tasks resume it: one starts its coroutine, and one fetches its outcome.
#include "interpreter/host/api/value_codec.h"
#include "interpreter/host/scheduling/scheduler.h"

namespace torch_deploy::internal {

void Scheduler::Suspend(const std::shared_ptr<Task>& task) {
  if (task->phase == Task::Phase::kSuspended) return;
  task->phase = Task::Phase::kSuspended;
  task->member->suspended[task->serial] = task;
  const Routing& routing = task->routing;
  if (routing.takes || routing.under) return;  // A stream has its turn, and has begun.
  task->turn = std::make_shared<Hold>();
  task->turn->ends_with_call = true;
  QueueResumption(task, task->turn);
}

void Scheduler::QueueResumption(const std::shared_ptr<Task>& task, std::shared_ptr<Hold> takes) {
  Routing routing;
  routing.PinTo(task->member);
  routing.subject = task->routing.subject;
  routing.concurrency = task->routing.concurrency;
  routing.priority = task->routing.priority;
  routing.is_limited = takes && task->routing.is_limited;
  routing.takes = std::move(takes);
  routing.resumes = task;
  Work work{{"resume", 0, "", task->serial}, EncodeArguments({}), nullptr};
  const auto resumption = std::make_shared<Task>(task->pool, std::move(work), std::move(routing));
  task->resumption = resumption;
  Enqueue(resumption);
}

void Scheduler::EndSuspension(Task& task, bool is_aborted) {
  task.member->suspended.erase(task.serial);
  task.member->unused_since = Clock::now();
  if (task.turn && task.turn->member) {
    is_aborted ? BeginCleanup(*task.member, task.serial, task.turn) : Release(task.turn);
  }
  const std::shared_ptr<Task> resumption = task.resumption.lock();
  if (!resumption || resumption->phase != Task::Phase::kQueued) return;
  queue_.Remove(*resumption);
  MarkEnded(*resumption, {});
}

void Scheduler::EndHoldAfterCleanup(const std::shared_ptr<Hold>& hold, uint64_t serial) {
  const std::lock_guard lock(mutex_);
  if (hold->has_ended.exchange(true)) return;
  hold->holder = std::thread::id();
  BeginCleanup(*hold->member, serial, hold);
  WakeTimer();
}

void Scheduler::BeginCleanup(Member& member, uint64_t serial, std::shared_ptr<Hold> hold) {
  const Clock::time_point now = Clock::now();
  member.cleanups[serial] = {std::move(hold), now};
  if (stuck_after_) stuck_checks_.push_back(now + *stuck_after_);
}

void Scheduler::EndCleanup(Member& member, uint64_t serial) {
  if (const auto cleanup = member.cleanups.extract(serial)) {
    Release(cleanup.mapped().hold);
    member.unused_since = Clock::now();
  }
}

void Scheduler::WakeLoop(int index, uint64_t serial) {
  const std::shared_ptr<PoolCore> pool = pool_.lock();
  if (!pool) return;
  const std::lock_guard lock(mutex_);
  for (const auto& member : Present()) {
    if (member->index != index) continue;
    const bool has_coroutines = !member->suspended.empty() || !member->cleanups.empty();
    if (serial) {
      const auto found = member->suspended.find(serial);
      if (found != member->suspended.end()) QueueResumption(found->second, nullptr);
      EndCleanup(*member, serial);
    } else if (has_coroutines || (!is_closed_ && (!member->retirement || member->IsHeld()))) {
      Routing routing;
      routing.PinTo(member);
      routing.subject = kEventLoop;
      for (const auto& [each, task] : member->suspended) {
        routing.priority = std::max(routing.priority, task->routing.priority);
      }
      Work work{{"control", 0, "_torch_deploy_guest.coroutines.event_loop:take_turn"},
                EncodeArguments({}),
                nullptr};
      Enqueue(std::make_shared<Task>(pool, std::move(work), std::move(routing)));
    }
  }
  StartWhatCanRun();
}

}  // namespace torch_deploy::internal
