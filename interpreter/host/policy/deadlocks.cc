#include "interpreter/host/policy/deadlocks.h"

#include <algorithm>
#include <set>

namespace torch_deploy::internal {
namespace {

// Nobody can tell what a holder is waiting for. One that has left its interpreter unused for this
// long, while a call was waited for that can run nowhere else, is taken to wait for that call.
constexpr auto kHolderPatience = std::chrono::seconds(5);
// A request that has made a nested call may return without waiting for it. After this long, it is
// taken to wait.
constexpr auto kCallerPatience = std::chrono::seconds(1);

bool HasIdleHolders(const Member& member, Time now) {
  return member.IsClaimed() && member.cleanups.empty() && member.unused_since &&
         now - *member.unused_since >= kHolderPatience &&
         std::all_of(member.suspended.begin(), member.suspended.end(),
                     [](const auto& each) { return each.second->WantsPermit(); });
}

bool IsKeptOutByIdleHolders(const TaskState& task, const Member& member, Time now) {
  return HasIdleHolders(member, now) && !MayStart(task, member);
}

Error HeldTooLong(const std::string& what_is_held, const std::string& remedy) {
  return Error(Error::Kind::kDeadlock,
               what_is_held + " is held by a lease or a paused stream, whose holder has not used" +
                   " it for " + std::to_string(kHolderPatience.count()) +
                   " seconds and may be waiting for this very call. End the lease or the stream"
                   " first" +
                   remedy);
}

// Whether `blocks` holds wherever the task could run. It gets each index with its member, which is
// null while the seat waits for one.
template <class Blocks>
bool IsBlockedEverywhere(const TaskState& task, const std::vector<Seat>& seats,
                         const Blocks& blocks) {
  const auto [pinned, only] = PinOf(task);
  if (pinned) return blocks(only, pinned);
  for (int index = 0; index < static_cast<int>(seats.size()); ++index) {
    const bool could_run =
        only == kAnyInterpreter ? Includes(task.needs.places, index) : index == only;
    if (could_run && !seats[index].loss && !blocks(index, seats[index].member.get())) return false;
  }
  return true;
}

// Who waits for the given nested calls.
class Waiters {
 public:
  Waiters(const TaskStates& calls, const Members& present, Time now) : now_(now) {
    for (const auto& call : calls) {
      const Caller& caller = *call->needs.caller;
      const auto is_caller = [&](const auto& member) { return member->id == caller.member; };
      if (std::none_of(present.begin(), present.end(), is_caller)) joining_.insert(caller.index);
      // A call that runs in its caller's own interpreter does not hold that up.
      const bool runs_at_home =
          call->phase == TaskState::Phase::kRunning && is_caller(call->member);
      if (!runs_at_home) serials_[caller.member].insert(caller.serial);
    }
  }

  // Whether the member's thread does.
  bool Has(const Member& member) const {
    if (member.running.empty() || now_ - member.started < kCallerPatience) return false;
    return member.may_wait_for_any_call ? serials_.count(member.id) : Has(member, member.serial);
  }
  // Whether its request or coroutine with this serial does.
  bool Has(const Member& member, uint64_t serial) const {
    const auto found = serials_.find(member.id);
    return found != serials_.end() && (found->second.count(serial) || found->second.count(0));
  }
  // Whether a factory does, in the interpreter that is to take this seat.
  bool HasNewcomer(int index) const { return joining_.count(index); }

  // Whether the coroutines that have all the permits for the task's object do.
  bool HaveAllPermits(const TaskState& task, const Member& member) const {
    int count = 0;
    for (const auto& [serial, holder] : member.suspended) {
      count += holder->needs.object == task.needs.object && !holder->WantsPermit() &&
               Has(member, serial);
    }
    for (const auto& [serial, cleanup] : member.cleanups) {
      count += cleanup.permit->object == task.needs.object && Has(member, serial);
    }
    return task.WantsPermit() && count >= task.needs.concurrency;
  }

 private:
  const Time now_;
  std::map<uint64_t, std::set<uint64_t>> serials_;
  std::set<int> joining_;
};

template <class Condition>
bool EraseIf(TaskStates& tasks, const Condition& condition) {
  const auto end = std::remove_if(tasks.begin(), tasks.end(), condition);
  const bool has_erased = end != tasks.end();
  tasks.erase(end, tasks.end());
  return has_erased;
}

// Leaves out the nested calls that can go on, and then those that only they held up, and so on.
// What remains waits in a circle. To break it, one caller's waiting calls are refused.
Refusals FindCircularWait(const Policy& policy, const Members& present, Time now) {
  TaskStates calls = policy.UnendedTasks();
  EraseIf(calls, [&](const auto& task) {
    return !task->needs.caller || now - task->submitted < kCallerPatience;
  });
  for (bool has_changed = true; has_changed;) {
    const Waiters waiters(calls, present, now);
    has_changed = EraseIf(calls, [&](const auto& call) {
      return !IsBlockedEverywhere(*call, policy.seats(), [&](int index, const Member* member) {
        if (!member) return waiters.HasNewcomer(index);
        if (waiters.Has(*member)) return true;
        if (call->lane) {
          return waiters.HaveAllPermits(*call, *member) ||
                 IsKeptOutByIdleHolders(*call, *member, now);
        }
        return call->phase == TaskState::Phase::kSuspended && waiters.Has(*member, call->serial);
      });
    });
  }
  EraseIf(calls, [](const auto& call) { return !call->lane; });
  if (calls.empty()) return {};
  const auto is_older = [](const auto& a, const auto& b) { return a->number < b->number; };
  const Caller newest = *(*std::max_element(calls.begin(), calls.end(), is_older))->needs.caller;
  Refusals refusals;
  for (const auto& call : calls) {
    const Caller& caller = *call->needs.caller;
    if (caller.member != newest.member || caller.serial != newest.serial) continue;
    refusals.emplace_back(
        call, Error(Error::Kind::kDeadlock,
                    call->WantsPermit() && call->needs.concurrency > 1
                        ? "A client's call cannot run: its object has as many coroutines and"
                          " streams under way as its concurrency allows, and they are themselves"
                          " waiting. Raise its concurrency, or add interpreters."
                        : "A client's call cannot run: every interpreter that has its object is"
                          " itself waiting for a client, or is held. Add interpreters, so that"
                          " there is one for each stage, or give each stage its own with "
                          "replicate's option `interpreters`."));
  }
  return refusals;
}

Refusals FindBehindIdleHolders(const Policy& policy, const Members& present, Time now) {
  const auto is_idle = [&](const auto& member) { return HasIdleHolders(*member, now); };
  if (std::none_of(present.begin(), present.end(), is_idle)) return {};
  Refusals refusals;
  for (const auto& task : policy.UnendedTasks()) {
    if (!task->lane || task->needs.deadline) continue;
    if (task->awaited_since.load() > now - kHolderPatience) continue;
    const auto blocks = [&](int, const Member* member) {
      return member && IsKeptOutByIdleHolders(*task, *member, now);
    };
    if (!IsBlockedEverywhere(*task, policy.seats(), blocks)) continue;
    refusals.emplace_back(
        task, HeldTooLong("Every interpreter that could run this call",
                          ", or add interpreters. To wait longer, give the call a timeout."));
  }
  return refusals;
}

}  // namespace

Refusals FindDeadlocks(const Policy& policy, Time now) {
  const Members present = policy.Present();
  Refusals refusals = FindBehindIdleHolders(policy, present, now);
  return refusals.empty() ? FindCircularWait(policy, present, now) : refusals;
}

void CheckCanLeave(const Member& member, Time since, Time now) {
  if (now - since < kHolderPatience || !HasIdleHolders(member, now)) return;
  throw HeldTooLong("Interpreter " + std::to_string(member.index) + ", which would leave,", ".");
}

}  // namespace torch_deploy::internal
