// The part of the policy that time drives: deadlines, batches that are due, interpreters that are
// stuck, and the search for deadlocks.
#include <algorithm>

#include "interpreter/host/policy/deadlocks.h"
#include "interpreter/host/policy/policy.h"

namespace torch_deploy::internal {

bool Policy::NeedsTicks() const {
  return !queue_.empty() || !deadlines_.empty() || !stuck_checks_.empty();
}

Time Policy::NextTick() const {
  Time next = std::min(next_deadlock_check_, queue_.NextBatchTime());
  if (!deadlines_.empty()) next = std::min(next, deadlines_.begin()->first.first);
  return stuck_checks_.empty() ? next : std::min(next, stuck_checks_.front());
}

void Policy::Tick(Time now) {
  while (!deadlines_.empty() && deadlines_.begin()->first.first <= now) {
    TaskState& task = *deadlines_.begin()->second;
    Abort(task, DeadlineExceeded(task), now);
  }
  SetAsideStuck(now);
  queue_.ReleaseBatches(now);
  StartWhatCanRun(now);
  if (now < next_deadlock_check_) return;
  next_deadlock_check_ = now + std::chrono::seconds(1);
  for (auto& [task, error] : FindDeadlocks(*this, now)) Abort(*task, std::move(error), now);
  StartWhatCanRun(now);
}

Error Policy::DeadlineExceeded(const TaskState& task) const {
  std::string place = "waited for an interpreter.";
  if (task.member) {
    const bool awaits = task.phase == TaskState::Phase::kSuspended;
    const std::string stack = awaits ? "" : settings_.stack_of(*task.member);
    place = (awaits ? "awaited in interpreter " : "ran in interpreter ") +
            std::to_string(task.member->index) + (stack.empty() ? "." : ", at:\n" + stack);
  }
  return Error(Error::Kind::kDeadlineExceeded, "The deadline passed while the call " + place);
}

void Policy::NoteInterrupted(Member& member, Time now) {
  if (!settings_.stuck_after || member.interrupted_since) return;
  member.interrupted_since = now;
  stuck_checks_.push_back(now + *settings_.stuck_after);
}

void Policy::SetAsideStuck(Time now) {
  if (stuck_checks_.empty() || stuck_checks_.front() > now) return;
  while (!stuck_checks_.empty() && stuck_checks_.front() <= now) stuck_checks_.pop_front();
  bool has_cleanups = false;
  for (const auto& member : Present()) {
    Time since = member->interrupted_since.value_or(now);
    const bool runs_call = !member->running.empty() && !member->runs_loop;
    for (const auto& [serial, cleanup] : member->cleanups) {
      if (!runs_call) since = std::min(since, cleanup.since);
      has_cleanups = true;
    }
    if (now - since < *settings_.stuck_after) continue;
    const std::string stack = settings_.stack_of(*member);
    SetAside(member,
             "did not stop when it was interrupted, and was set aside with its handles, streams"
             " and leases." +
                 (stack.empty() ? "" : " It was at:\n" + stack),
             now);
  }
  if (has_cleanups) stuck_checks_.push_back(now + *settings_.stuck_after);
}

}  // namespace torch_deploy::internal
