#include "interpreter/host/policy/policy.h"

#include <algorithm>

namespace torch_deploy::internal {
namespace {

using Phase = TaskState::Phase;

bool HasEnded(const std::shared_ptr<TaskState>& task) { return task->phase == Phase::kEnded; }

bool IsRunning(const TaskState& task) {
  const TaskStates& running = task.member->running;
  return std::any_of(running.begin(), running.end(),
                     [&](const auto& each) { return each.get() == &task; });
}

bool AreAllReservedOrSlow(const std::vector<Seat>& seats, Time now) {
  return std::all_of(seats.begin(), seats.end(), [&](const Seat& seat) {
    const Member* member = seat.member.get();
    return !member || member->IsReserved() ||
           (!member->running.empty() && now - member->started >= std::chrono::seconds(1));
  });
}

}  // namespace

Policy::Policy(const Members& members, Settings settings)
    : settings_(std::move(settings)), size_(members.size()) {
  for (const auto& member : members) seats_.push_back({member, {}});
}

std::optional<Error> Policy::WhyClosed() const {
  if (breakage_ || !is_closed_) return breakage_;
  return Error(Error::Kind::kClosed, "The pool is closed.");
}

void Policy::Enqueue(const std::shared_ptr<TaskState>& task, Time now) {
  task->submitted = now;
  task->number = ++last_number_;
  queue_.Push(task);
  ++unended_count_;
}

std::optional<Error> Policy::Submit(const std::shared_ptr<TaskState>& task, Time now) {
  const Needs& needs = task->needs;
  // A call that was made before the pool closed may need to make others.
  if (breakage_ || (is_closed_ && (!needs.caller || is_idle()))) return WhyClosed();
  Enqueue(task, now);

  std::optional<Error> error = WhyUnreachable(*task);
  if (!error && needs.pinned && (!needs.through || needs.through->has_ended)) {
    error = needs.pinned->retirement;
    if (!error && needs.interpreter >= size_) error = LeftInResize(needs.interpreter);
  }
  if (needs.deadline && *needs.deadline <= now) error = DeadlineExceeded(*task);
  if (error) {
    Abort(*task, std::move(*error), now);
    return std::nullopt;
  }

  if (const std::optional<size_t>& limit = settings_.queue_limit) {
    const auto is_over_limit = [&] {
      return task->lane && needs.is_limited && queue_.limited_count() > *limit;
    };
    StartWhatCanRun(now, BesideStreams::kOnlyHolders);
    if (is_over_limit()) {  // Batches then stop waiting for more calls.
      queue_.ReleaseBatches(Time::max());
      StartWhatCanRun(now, BesideStreams::kOnlyHolders);
    }
    if (is_over_limit()) {
      MarkEnded(*task, now);
      return Error(Error::Kind::kQueueFull,
                   "The queue is full: its limit is " + std::to_string(*limit) + " waiting calls.");
    }
  }
  if (needs.deadline) deadlines_[{*needs.deadline, task->number}] = task;
  StartWhatCanRun(now);
  return std::nullopt;
}

bool Policy::HasRoom() const {
  const auto would_end_or_run = [](const Seat& seat) {
    return seat.member ? seat.member->running.empty() && !seat.member->IsReserved() : !!seat.loss;
  };
  return is_closed_ || queue_.limited_count() < settings_.queue_limit.value_or(SIZE_MAX) ||
         std::any_of(seats_.begin(), seats_.begin() + size_, would_end_or_run);
}

// The one place where tasks start. Every event that may let one run ends here.
void Policy::StartWhatCanRun(Time now, BesideStreams rule, int preferred) {
  free_seats_.clear();
  bool are_all_reserved = true;
  for (int index = 0; index < static_cast<int>(seats_.size()) && !queue_.empty(); ++index) {
    const Member* member = seats_[index].member.get();
    if (!member) continue;
    are_all_reserved &= member->IsReserved() || index >= size_;
    if (!member->running.empty()) continue;
    free_seats_.emplace_back(index == preferred ? -1 : member->load.load(), index);
  }
  std::sort(free_seats_.begin(), free_seats_.end());
  // An interpreter that has just finished takes what waits for a batch, however few.
  const bool hurries = is_closed_ || preferred != kAnyInterpreter;
  bool has_reserved = false;
  for (const auto& [rank, index] : free_seats_) {
    if (queue_.empty()) break;
    queue_.ReleaseBatches(hurries ? Time::max() : now);
    const std::shared_ptr<Member>& member = seats_[index].member;
    const bool was_reserved = member->IsReserved();
    Reach reach = !was_reserved || are_all_reserved ? Reach::kAny : Reach::kItsObjects;
    if (index >= size_) reach = Reach::kItsIndex;
    Feed(member, member->is_on_trial ? Reach::kBroadcasts : reach, rule, now);
    has_reserved |= !was_reserved && member->IsReserved();
  }
  if (has_reserved) return StartWhatCanRun(now, rule);  // All may be reserved now.
  for (const auto& member : retired_) {
    if (member->running.empty()) Feed(member, Reach::kNothingElse, rule, now);
  }
  if (!retired_.empty()) DismissIdleRetired();
}

void Policy::Feed(const std::shared_ptr<Member>& member, Reach reach, BesideStreams rule,
                  Time now) {
  TaskStates tasks;
  if (member->IsReserved()) {
    // The others may be waiting for nested calls that need this interpreter.
    const bool is_last_resort = reach == Reach::kItsObjects && AreAllReservedOrSlow(seats_, now);
    tasks = queue_.TakeForHolders(*member, is_last_resort ? Reach::kAny : reach);
  }
  if (!tasks.empty()) {
    member->unused_since.reset();
  } else if (!member->IsReserved() || rule == BesideStreams::kAnybody) {
    tasks = queue_.Take(*member, reach);
  }
  if (!tasks.empty()) Start(member, std::move(tasks), now);
}

void Policy::Start(const std::shared_ptr<Member>& member, TaskStates tasks, Time now) {
  member->serial = settings_.new_serial();
  member->started = now;
  member->runs_loop = tasks[0]->is_loop_slice || tasks[0]->phase == Phase::kSuspended;
  for (const auto& task : tasks) {
    const Needs& needs = task->needs;
    if (needs.lease || task->WantsPermit() || (needs.through && !needs.through->has_ended)) {
      member->unused_since.reset();
    }
    if (needs.lease) GrantLease(member, needs.lease);
    if (task->WantsPermit()) GrantPermit(member, *task);
    if (task->phase == Phase::kSuspended) continue;
    task->phase = Phase::kRunning;
    task->member = member;
    task->serial = member->serial;
    task->started = now;
    member->calls += needs.is_counted && !needs.is_broadcast;
  }
  member->running = std::move(tasks);
  actions_.push_back({Action::Kind::kRun, member});
}

void Policy::GrantLease(const std::shared_ptr<Member>& member,
                        const std::shared_ptr<Claim>& lease) {
  lease->member = member;
  if (!lease->has_ended && !is_closed_) member->lease = lease;
}

void Policy::GrantPermit(const std::shared_ptr<Member>& member, const TaskState& task) {
  const std::shared_ptr<Permit>& permit = task.permit;
  permit->member = member;
  permit->object = task.needs.object;
  permit->is_exclusive = task.needs.concurrency == 1;
  if (permit->has_ended || (is_closed_ && !permit->is_for_coroutine)) return;
  if (permit->is_exclusive) return member->exclusive_permits.push_back(permit);
  member->shared_permits[permit->object].insert(permit);
  ++member->load;
}

void Policy::Release(const std::shared_ptr<Permit>& permit) {
  if (!permit->member) return;
  Member& member = *permit->member;
  auto& exclusive = member.exclusive_permits;
  exclusive.erase(std::remove(exclusive.begin(), exclusive.end(), permit), exclusive.end());
  const auto shared = member.shared_permits.find(permit->object);
  if (shared == member.shared_permits.end()) return;
  member.load -= shared->second.erase(permit);
  if (shared->second.empty()) member.shared_permits.erase(shared);
}

void Policy::Finish(const std::shared_ptr<Member>& member, bool is_pending, Time now) {
  for (const auto& task : std::exchange(member->running, {})) {
    if (HasEnded(task)) {
      if (!is_pending) EndCleanup(*member, task->serial, now);
      NoteIfStopped(task);
    } else if (is_pending) {
      Suspend(task);
    } else {
      if (task->phase == Phase::kSuspended && task->permit) Release(task->permit);
      MarkEnded(*task, now);
    }
  }
  for (auto& [serial, cleanup] : member->cleanups) {
    if (!member->runs_loop) cleanup.since += now - std::max(member->started, cleanup.since);
  }
  member->may_wait_for_any_call = false;
  member->interrupted_since.reset();
  if (!member->unused_since) member->unused_since = now;
  RetireIfWornOut(member);
  StartWhatCanRun(now, BesideStreams::kAnybody, member->index);
}

// Only the interpreter can tell that a call is a coroutine, so it needs a permit only from here on.
void Policy::Suspend(const std::shared_ptr<TaskState>& task) {
  if (task->phase == Phase::kSuspended) return;
  task->phase = Phase::kSuspended;
  task->member->suspended[task->serial] = task;
  if (task->needs.through) return;  // It is a stream's item, and the stream has a permit.
  task->permit = std::make_shared<Permit>();
  task->permit->is_for_coroutine = true;
  queue_.Push(task);
}

// The caller must hold the task.
void Policy::MarkEnded(TaskState& task, Time now) {
  if (task.lane) queue_.Remove(task);
  if (task.phase == Phase::kSuspended) {
    task.member->suspended.erase(task.serial);
    task.member->unused_since = now;
  }
  task.phase = Phase::kEnded;
  --unended_count_;
  if (task.needs.deadline) deadlines_.erase({*task.needs.deadline, task.number});
}

void Policy::Abort(TaskState& task, Error error, Time now) {
  const std::shared_ptr<TaskState> held = task.shared_from_this();
  const std::shared_ptr<Member>& member = task.member;
  const bool was_suspended = task.phase == Phase::kSuspended;
  MarkEnded(task, now);
  const bool has_cleanup = was_suspended && task.permit && task.permit->member;
  if (has_cleanup) BeginCleanup(*member, task.serial, {task.permit, held, now});
  if (!task.is_loop_slice) {
    task.is_stopping = member && (has_cleanup || IsRunning(task));
    actions_.push_back(
        {Action::Kind::kFail, member, held, std::make_unique<Error>(std::move(error))});
  }
  if (!member) return;
  const TaskStates& running = member->running;
  // A batch runs on for as long as one of its callers waits.
  const bool is_useless = was_suspended ? !running.empty() && member->runs_loop
                                        : std::all_of(running.begin(), running.end(), HasEnded);
  if (is_useless || was_suspended) actions_.push_back({Action::Kind::kInterrupt, member, held});
  if (is_useless) NoteInterrupted(*member, now);
}

void Policy::NoteIfStopped(const std::shared_ptr<TaskState>& task) {
  if (!task->is_stopping || IsRunning(*task) || task->member->cleanups.count(task->serial)) return;
  task->is_stopping = false;
  actions_.push_back({Action::Kind::kStopped, task->member, task});
}

bool Policy::Cancel(TaskState& task, bool interrupt, Time now) {
  if (task.phase == Phase::kEnded || (task.phase != Phase::kQueued && !interrupt)) return false;
  Abort(task, Error(Error::Kind::kCancelled, "The call was cancelled."), now);
  StartWhatCanRun(now);
  return true;
}

void Policy::NoteWaiter(TaskState& task, ThreadId waiter, Time now) {
  if (task.phase == Phase::kEnded || waiter == task.waiter) return;
  queue_.SetWaiter(task, waiter);
  if (task.lane) StartWhatCanRun(now);
}

void Policy::NoteBroadcastWaiter(ThreadId waiter, Time now) {
  const auto is_own = [&](const auto& claim) { return claim && claim->holder == waiter; };
  for (const auto& [member, loss] : seats_) {
    if (!member) continue;
    const auto& permits = member->exclusive_permits;
    if (!is_own(member->lease) && std::none_of(permits.begin(), permits.end(), is_own)) continue;
    for (const auto& task : queue_.All()) {
      if (task->needs.is_broadcast && task->needs.interpreter == member->index) {
        queue_.SetWaiter(*task, waiter);
      }
    }
  }
  StartWhatCanRun(now);
}

void Policy::NoteBlocked(uint64_t id) {
  for (const auto& member : Present()) {
    if (member->id == id) member->may_wait_for_any_call = !member->running.empty();
  }
}

void Policy::WakeLoop(int index, uint64_t serial, Time now) {
  for (const auto& member : Present()) {
    if (member->index != index) continue;
    if (serial) {
      const auto found = member->suspended.find(serial);
      if (found != member->suspended.end() && !found->second->lane && !IsRunning(*found->second)) {
        queue_.Push(found->second);
      }
      EndCleanup(*member, serial, now);
    } else if (member->HasCoroutines() ||
               (!is_closed_ && (!member->retirement || member->IsClaimed()))) {
      Needs needs;
      needs.PinTo(member);
      for (const auto& [each, task] : member->suspended) {
        needs.priority = std::max(needs.priority, task->needs.priority);
      }
      const auto slice = std::make_shared<TaskState>(std::move(needs));
      slice->is_loop_slice = true;
      Enqueue(slice, now);
    }
  }
  StartWhatCanRun(now);
}

void Policy::BeginCleanup(Member& member, uint64_t serial, Cleanup cleanup) {
  if (settings_.stuck_after) stuck_checks_.push_back(cleanup.since + *settings_.stuck_after);
  member.cleanups[serial] = std::move(cleanup);
}

void Policy::EndCleanup(Member& member, uint64_t serial, Time now) {
  const auto cleanup = member.cleanups.extract(serial);
  if (!cleanup) return;
  Release(cleanup.mapped().permit);
  member.unused_since = now;
  if (cleanup.mapped().task) NoteIfStopped(cleanup.mapped().task);
}

bool Policy::TryLease(const std::shared_ptr<Claim>& lease, Time now) {
  if (const std::optional<Error> error = WhyClosed()) throw *error;
  for (int index = 0; index < size_; ++index) {
    const std::shared_ptr<Member>& member = seats_[index].member;
    if (!member || member->is_on_trial || HasWork(*member)) continue;
    GrantLease(member, lease);
    member->unused_since = now;
    StartWhatCanRun(now);  // All may be reserved now.
    return true;
  }
  return false;
}

void Policy::EndLease(Claim& lease, Time now) {
  if (lease.has_ended.exchange(true) || !lease.member) return;
  if (lease.member->lease.get() == &lease) lease.member->lease = nullptr;
  RetireIfWornOut(lease.member);
  StartWhatCanRun(now);
}

void Policy::EndStream(const std::shared_ptr<Permit>& permit, uint64_t cleanup, Time now) {
  if (permit->has_ended.exchange(true) || !permit->member) return;
  permit->holder = 0;
  if (cleanup && !permit->member->departure) {
    return BeginCleanup(*permit->member, cleanup, {permit, nullptr, now});
  }
  Release(permit);
  StartWhatCanRun(now);
}

void Policy::Close(Time now) {
  is_closed_ = true;
  for (const auto& member : Present()) {
    member->lease = nullptr;
    std::vector<std::shared_ptr<Permit>> permits = member->exclusive_permits;
    for (const auto& [object, shared] : member->shared_permits) {
      permits.insert(permits.end(), shared.begin(), shared.end());
    }
    for (const auto& permit : permits) {
      if (!permit->is_for_coroutine) Release(permit);
    }
  }
  StartWhatCanRun(now);
}

TaskStates Policy::UnendedTasks() const {
  TaskStates tasks;
  const auto add_if_in = [&](Phase phase, const TaskStates& some) {
    for (const auto& task : some) {
      if (task->phase == phase && !task->is_loop_slice) tasks.push_back(task);
    }
  };
  add_if_in(Phase::kQueued, queue_.All());
  for (const auto& member : Present()) {
    add_if_in(Phase::kRunning, member->running);
    for (const auto& [serial, task] : member->suspended) tasks.push_back(task);
  }
  return tasks;
}

}  // namespace torch_deploy::internal
