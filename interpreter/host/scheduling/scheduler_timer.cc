// The part of the scheduler that time drives: deadlines, batches that are due, interpreters that
// are stuck, and deadlocks.
#include <algorithm>
#include <set>
#include <thread>

#include "interpreter/host/interpreters/process.h"
#include "interpreter/host/scheduling/scheduler.h"

namespace torch_deploy::internal {
namespace {

// Nobody can tell what a holder is waiting for. One that has left its interpreter unused for this
// long, while a call was waited for that can run nowhere else, is taken to wait for that call.
constexpr auto kPatience = std::chrono::seconds(5);
constexpr auto kLongestSleep = std::chrono::seconds(1);

bool IsStalled(const Member& member, Clock::time_point now) {
  return member.IsHeld() && member.cleanups.empty() && member.unused_since &&
         now - *member.unused_since >= kPatience &&
         std::all_of(member.suspended.begin(), member.suspended.end(),
                     [](const auto& each) { return each.second->AwaitsTurn(); });
}

Error Deadlock(const std::string& what_is_held, const std::string& remedy) {
  return Error(Error::Kind::kDeadlock,
               what_is_held + " is held by a lease or a paused stream, whose holder has not used" +
                   " it for " + std::to_string(kPatience.count()) +
                   " seconds and may be waiting for this very call. End the lease or the stream"
                   " first" +
                   remedy);
}

}  // namespace

Clock::time_point Scheduler::NextTime() const {
  Clock::time_point next = queue_.NextBatchTime().value_or(Clock::time_point::max());
  if (!deadlines_.empty()) next = std::min(next, deadlines_.begin()->first.first);
  return stuck_checks_.empty() ? next : std::min(next, stuck_checks_.front());
}

// Only if it must wake sooner than it would.
void Scheduler::WakeTimer() {
  const Clock::time_point next = NextTime();
  if (timer_time_) {
    if (next < *timer_time_) timer_changed_.notify_all();
  } else if (!queue_.empty() || next != Clock::time_point::max()) {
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
    Aftermaths aftermaths;
    while (!deadlines_.empty() && deadlines_.begin()->first.first <= now) {
      Task& task = *deadlines_.begin()->second;
      aftermaths.push_back(Abort(task, DeadlineExceeded(task)));
    }
    SetAsideStuck(now, aftermaths);
    if (next_stall_check <= now) {
      RefuseStalledTasks(now, aftermaths);
      RefuseCircularWait(now, aftermaths);
      next_stall_check = now + kLongestSleep;
    }
    queue_.ReleaseBatches(now);
    StartWhatCanRun();
    if (aftermaths.empty()) {
      timer_time_ = std::min(next_stall_check, NextTime());
      timer_changed_.wait_until(lock, *timer_time_);
      continue;
    }
    lock.unlock();
    FinishAside(std::move(aftermaths));
    lock.lock();
  }
}

// A callback or a tensor's deleter may take any time, so each task's get a thread.
void Scheduler::FinishAside(Aftermaths aftermaths) {
  for (Aftermath& each : aftermaths) {
    if (each.callbacks.empty() && each.work.arguments.tensors.empty()) continue;
    RunAside([kept = std::make_shared<Aftermath>(std::move(each))] { RunAll(kept->callbacks); });
  }
}

void Scheduler::NoteInterrupted(Member& member) {
  if (!stuck_after_ || member.interrupted_since) return;
  member.interrupted_since = Clock::now();
  stuck_checks_.push_back(*member.interrupted_since + *stuck_after_);
}

void Scheduler::SetAsideStuck(Clock::time_point now, Aftermaths& aftermaths) {
  for (; !stuck_checks_.empty() && stuck_checks_.front() <= now; stuck_checks_.pop_front()) {
    bool has_cleanups = false;
    for (const auto& member : Present()) {
      Clock::time_point since = member->interrupted_since.value_or(now);
      const bool runs_call = !member->running.empty() && !member->running[0]->routing.IsOfLoop();
      for (const auto& [serial, cleanup] : member->cleanups) {
        if (!runs_call) since = std::min(since, cleanup.since);
        has_cleanups = true;
      }
      if (now - since < *stuck_after_) continue;
      const std::string stack = member->interpreter->guest().Stack();
      SetAside(member,
               "did not stop when it was interrupted, and was set aside with its handles, streams"
               " and leases." +
                   (stack.empty() ? "" : " It was at:\n" + stack),
               aftermaths);
    }
    if (has_cleanups) stuck_checks_.push_back(now + *stuck_after_);
  }
}

bool Scheduler::IsBlocked(const Task& task,
                          const std::function<bool(const Member&)>& blocks) const {
  const Routing& routing = task.routing;
  if (task.member || routing.member) return blocks(task.member ? *task.member : *routing.member);
  const Places places =
      routing.interpreter == kAnyInterpreter ? routing.places : Places{routing.interpreter};
  for (int index = 0; index < static_cast<int>(seats_.size()); ++index) {
    const auto& [member, loss] = seats_[index];
    if (Includes(places, index) && !loss && !(member && blocks(*member))) return false;
  }
  return true;
}

// An interpreter that has run one task for a while is taken to wait for its clients' calls. If
// those can run only in interpreters that wait likewise, this refuses the newest that has not
// begun.
void Scheduler::RefuseCircularWait(Clock::time_point now, Aftermaths& aftermaths) {
  const auto is_busy = [&](const Member& member) {
    return !member.running.empty() && now - member.started >= kLongestSleep;
  };
  const Members members = Present();
  if (std::none_of(members.begin(), members.end(), [&](auto& each) { return is_busy(*each); })) {
    return;
  }
  Tasks awaited = queue_.All();
  for (const auto& member : members) {
    awaited.insert(awaited.end(), member->running.begin(), member->running.end());
  }
  const auto drop_if = [&](const auto& condition) {
    const auto end = std::remove_if(awaited.begin(), awaited.end(), condition);
    const bool has_dropped = end != awaited.end();
    awaited.erase(end, awaited.end());
    return has_dropped;
  };
  drop_if([&](const auto& task) {
    return !task->routing.caller || task->phase == Task::Phase::kEnded ||
           now - task->submitted < kLongestSleep;
  });
  for (bool has_changed = true; has_changed;) {
    std::set<int> waiting;
    for (const auto& task : awaited) waiting.insert(*task->routing.caller);
    has_changed = drop_if([&](const auto& task) {
      return !IsBlocked(*task, [&](const Member& member) {
        return (is_busy(member) && waiting.count(member.index)) ||
               (IsStalled(member, now) && !MayRunBeside(*task, member));
      });
    });
  }
  drop_if([](const auto& task) { return task->phase != Task::Phase::kQueued; });
  if (awaited.empty()) return;
  Task& newest = **std::max_element(awaited.begin(), awaited.end(),
                                    [](auto& a, auto& b) { return a->order < b->order; });
  aftermaths.push_back(Abort(
      newest, Error(Error::Kind::kDeadlock,
                    "A client's call cannot run: every interpreter that has its object is itself"
                    " waiting for a client, or is held. Add interpreters, so that there is one for"
                    " each stage, or give each stage its own with the option interpreters.")));
}

void Scheduler::RefuseStalledTasks(Clock::time_point now, Aftermaths& aftermaths) {
  const Members members = Present();
  const auto is_stalled = [&](const auto& member) { return IsStalled(*member, now); };
  if (std::none_of(members.begin(), members.end(), is_stalled)) return;
  for (const std::shared_ptr<Task>& task : queue_.All()) {
    Task& caller = *CallerOf(task);
    if (caller.routing.deadline || caller.awaited_since.load() > now - kPatience) continue;
    const auto blocks = [&](const Member& member) {
      return IsStalled(member, now) && !MayRunBeside(*task, member);
    };
    if (IsBlocked(*task, blocks)) {
      aftermaths.push_back(
          Abort(caller, Deadlock("Every interpreter that could run this call",
                                 ", or add interpreters. A call with a timeout waits for that"
                                 " long.")));
    }
  }
}

void Scheduler::CheckNotStalled(const Member& member, Clock::time_point waiting_since) {
  const Clock::time_point now = Clock::now();
  if (now - waiting_since < kPatience || !IsStalled(member, now)) return;
  throw Deadlock("Interpreter " + std::to_string(member.index) + ", which would leave,", ".");
}

}  // namespace torch_deploy::internal
