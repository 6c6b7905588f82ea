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
  routing.is_limited = takes && task->routing.is_limited;
  routing.takes = std::move(takes);
  routing.resumes = task;
  Work work{{"resume", 0, "", task->serial}, EncodeArguments({}), nullptr};
  const auto resumption = std::make_shared<Task>(task->pool, std::move(work), std::move(routing));
  task->resumption = resumption;
  Enqueue(resumption);
}

void Scheduler::EndSuspension(Task& task) {
  task.member->suspended.erase(task.serial);
  task.member->unused_since = Clock::now();
  if (task.turn) Release(task.turn);
  const std::shared_ptr<Task> resumption = task.resumption.lock();
  if (!resumption || resumption->phase != Task::Phase::kQueued) return;
  queue_.Remove(*resumption);
  MarkEnded(*resumption, {});
}

void Scheduler::WakeLoop(const std::shared_ptr<PoolCore>& pool, int index, uint64_t serial) {
  const std::lock_guard lock(mutex_);
  if (index >= static_cast<int>(seats_.size()) || !seats_[index].member) return;
  const std::shared_ptr<Member>& member = seats_[index].member;
  if (serial) {
    const auto found = member->suspended.find(serial);
    if (found != member->suspended.end()) QueueResumption(found->second, nullptr);
  } else if (!is_closed_ || !member->suspended.empty()) {
    Routing routing;
    routing.PinTo(member);
    routing.subject = kEventLoop;
    Work work{{"control", 0, "_torch_deploy_guest.coroutines.event_loop:take_turn"},
              EncodeArguments({}),
              nullptr};
    Enqueue(std::make_shared<Task>(pool, std::move(work), std::move(routing)));
  }
  StartWhatCanRun();
}

}  // namespace torch_deploy::internal
