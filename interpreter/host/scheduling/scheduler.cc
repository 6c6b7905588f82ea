#include "interpreter/host/scheduling/scheduler.h"

#include <algorithm>
#include <thread>

#include "interpreter/host/interpreters/polling.h"
#include "interpreter/host/interpreters/process.h"
#include "interpreter/host/values/codec.h"

namespace torch_deploy::internal {
namespace {

using Phase = TaskState::Phase;

// How long closing waits for a call that has been interrupted. It may be in a long native call.
constexpr auto kTimeToStop = std::chrono::seconds(1);

// All but the slices of event loops are Tasks.
Task& AsTask(TaskState& state) { return static_cast<Task&>(state); }

Policy::Settings SettingsOf(const PoolOptions& options) {
  return {options.queue_limit, options.stuck_after, options.max_tasks_per_child,
          Interpreter::NewSerial,
          [](const Member& member) { return member.interpreter->guest().Stack(); }};
}

}  // namespace

Scheduler::Scheduler(const Members& members, const PoolOptions& options)
    : has_queue_limit_(options.queue_limit),
      size_(members.size()),
      policy_(members, SettingsOf(options)) {
  SpinBeforeSleeping(mutex_);
  stats_.busy_seconds.resize(size_);
}

template <class Event>
auto Scheduler::Handle(const Event& event, CleanupThread thread) {
  Lock lock(mutex_);
  const Time now = Clock::now();
  if constexpr (std::is_void_v<decltype(event(now))>) {
    event(now);
    Act(lock, now, thread);
  } else {
    auto result = event(now);
    Act(lock, now, thread);
    return result;
  }
}

void Scheduler::Act(Lock& lock, Time now, CleanupThread thread) {
  size_.store(policy_.size(), std::memory_order_relaxed);
  generation_.store(policy_.generation(), std::memory_order_relaxed);
  stats_.busy_seconds.resize(policy_.seats().size());
  std::vector<DeferredCleanup> cleanups;
  std::exception_ptr failure;  // A thread that cannot start must not hold up the other actions.
  for (Action& action : policy_.actions()) {
    try {
      Carry(action, now, cleanups);
    } catch (...) {
      failure = std::current_exception();
    }
  }
  policy_.actions().clear();
  WakeTimer();
  if (policy_.is_closed()) changed_.notify_all();
  lock.unlock();
  for (DeferredCleanup& each : cleanups) {
    // A callback or a tensor's deleter may take any time.
    const bool may_be_slow = !each.callbacks.empty() || !each.work.arguments.tensors.empty();
    if (may_be_slow && thread == CleanupThread::kNewOnes) {
      RunAside(
          [kept = std::make_shared<DeferredCleanup>(std::move(each))] { RunAll(kept->callbacks); });
    } else {
      RunAll(each.callbacks);
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void Scheduler::Carry(Action& action, Time now, std::vector<DeferredCleanup>& cleanups) {
  const std::shared_ptr<Member>& member = action.member;
  const bool refills = action.refills;
  const auto have_pool = [&](auto job) {
    if (auto pool = pool_.lock()) RunAside([pool = std::move(pool), job] { job(*pool); });
  };
  switch (action.kind) {
    case Action::Kind::kRun:
      if (TaskState& first = *member->running[0]; first.needs.batch) {
        const std::shared_ptr<ObjectCounts>& counts = AsTask(first).reporting.counts;
        if (counts) counts->batch_sizes.Add(member->running.size());
      }
      return member->interpreter->Post([self = shared_from_this(), member] { self->Run(member); });
    case Action::Kind::kFail: {
      Task& task = AsTask(*action.task);
      task.outcome_.error = std::move(*action.error);
      Count(task, task.outcome_.error, now);
      DeferredCleanup& cleanup = cleanups.emplace_back(DeferredCleanup{action.task, {}, {}});
      if (!member) cleanup.work = std::exchange(task.work, {});
      const bool ends_later = task.reporting.borrows_memory && task.is_stopping;
      if (!ends_later) cleanup.callbacks = task.ended_.Set();
      return;
    }
    case Action::Kind::kStopped:
      return cleanups.push_back({action.task, {}, AsTask(*action.task).ended_.Set()});
    case Action::Kind::kInterrupt:
      return member->interpreter->Interrupt(action.task->serial);
    case Action::Kind::kSetAside:
      if (refills && !member->running.empty()) {
        stats_.busy_seconds[member->index] += Seconds(now - member->started);
      }
      stats_.replacements += refills;
      return have_pool([=](TaskOwner& pool) { pool.SetAside(member, refills); });
    case Action::Kind::kDismiss:
      return have_pool([=](TaskOwner& pool) { pool.Dismiss(member, refills); });
    case Action::Kind::kRefill:
      return have_pool([=](TaskOwner& pool) { pool.Refill(*member); });
  }
}

std::vector<Reply> Scheduler::Dispatch(Member& member, const TaskStates& tasks) {
  TaskState& first = *tasks[0];
  if (first.needs.lease) return std::vector<Reply>(1);
  if (member.runs_loop) {
    const Message nothing = EncodeArguments({});
    const Request request =
        first.is_loop_slice
            ? Request{"control", 0, "_torch_deploy_guest.coroutines.event_loop:run_slice"}
            : Request{"resume", 0, "", first.serial};
    return member.interpreter->Dispatch(member.serial, request, {&nothing});
  }
  std::vector<const Message*> arguments;
  for (const auto& task : tasks) arguments.push_back(&AsTask(*task).work.arguments);
  return member.interpreter->Dispatch(member.serial, AsTask(first).work.request, arguments);
}

// Until this thread calls Finish, nobody changes what the member runs.
void Scheduler::Run(const std::shared_ptr<Member>& member) {
  const TaskStates tasks = member->running;
  std::vector<Reply> replies = Dispatch(*member, tasks);
  const size_t count = tasks[0]->is_loop_slice ? 0 : tasks.size();
  for (size_t at = 0; at < count; ++at) {
    Task& task = AsTask(*tasks[at]);
    task.pool->Receive(task, member, replies[at]);
    task.work = {};
  }

  // The interpreter is free, and the stats are right, before any caller wakes.
  const bool is_pending = replies[0].is_pending;
  std::vector<size_t> answered;
  Handle([&](Time now) {
    for (size_t at = 0; at < count && !is_pending; ++at) {
      if (tasks[at]->phase == Phase::kEnded) continue;
      Count(AsTask(*tasks[at]), replies[at].outcome.error, now);
      answered.push_back(at);
    }
    if (policy_.IsSeated(*member)) {
      stats_.busy_seconds[member->index] += Seconds(now - member->started);
    }
    stats_.batches += tasks[0]->needs.batch != nullptr;
    policy_.Finish(member, is_pending, now);
  });
  Callbacks callbacks;
  for (const size_t at : answered) {
    Task& task = AsTask(*tasks[at]);
    if (task.reporting.on_answer) task.reporting.on_answer();
    task.outcome_ = std::move(replies[at].outcome);
    for (auto& callback : task.ended_.Set()) callbacks.push_back(std::move(callback));
  }
  RunAll(callbacks);
}

void Scheduler::Count(const Task& task, const std::optional<Error>& error, Time now) {
  if (!task.needs.is_counted) return;
  CountCall(stats_, error);
  latencies_.Add(Seconds(now - task.submitted));
  ObjectCounts* counts = task.reporting.counts.get();
  if (!counts) return;
  counts->failed += error.has_value();
  counts->waits.Add(Seconds((task.member ? task.started : now) - task.submitted));
  if (task.member) counts->runs.Add(Seconds(now - task.started));
}

// Only if it must wake sooner than it would.
void Scheduler::WakeTimer() {
  if (timer_time_) {
    if (policy_.NextTick() < *timer_time_) timer_changed_.notify_all();
  } else if (policy_.NeedsTicks()) {
    RunAside([self = shared_from_this()] { self->RunTimer(); });
    timer_time_ = policy_.NextTick();
  }
}

void Scheduler::RunTimer() {
  Lock lock(mutex_);
  while (!IsExiting() && !(policy_.is_closed() && policy_.is_idle())) {
    const Time now = Clock::now();
    timer_time_ = policy_.NextTick();
    if (now < *timer_time_) {
      timer_changed_.wait_until(lock, *timer_time_);
      continue;
    }
    policy_.Tick(now);
    Act(lock, now, CleanupThread::kNewOnes);
    lock.lock();
  }
}

void Scheduler::Submit(const std::shared_ptr<Task>& task) {
  const auto submit = [&](Time now) {
    std::optional<Error> refusal = policy_.Submit(task, now);
    stats_.rejections += refusal && refusal->kind() == Error::Kind::kQueueFull;
    return refusal;
  };
  if (const std::optional<Error> refusal = Handle(submit, CleanupThread::kThisOne)) throw *refusal;
}

bool Scheduler::Cancel(Task& task, bool interrupt) {
  bool is_answered = false;
  const auto cancel = [&](Time now) {
    is_answered = task.phase == Phase::kEnded && !task.is_stopping;
    return policy_.Cancel(task, interrupt, now);
  };
  const bool has_cancelled = Handle(cancel, CleanupThread::kThisOne);
  while (is_answered && !task.HasEnded()) std::this_thread::yield();  // Run() is about to say so.
  return has_cancelled;
}

void Scheduler::NoteWaiter(Task& task) {
  Handle([&](Time now) { policy_.NoteWaiter(task, ThisThread(), now); });
}

void Scheduler::NoteBroadcastWaiter() {
  Handle([&](Time now) { policy_.NoteBroadcastWaiter(ThisThread(), now); });
}

void Scheduler::NoteBlocked(uint64_t member) {
  Handle([&](Time) { policy_.NoteBlocked(member); });
}

void Scheduler::WakeLoop(int index, uint64_t serial) {
  Handle([&](Time now) { policy_.WakeLoop(index, serial, now); });
}

bool Scheduler::TryLease(const std::shared_ptr<Claim>& lease) {
  return Handle([&](Time now) { return policy_.TryLease(lease, now); });
}

void Scheduler::EndLease(Claim& lease) {
  Handle([&](Time now) { policy_.EndLease(lease, now); });
}

void Scheduler::EndStream(const std::shared_ptr<Permit>& permit, uint64_t cleanup) {
  Handle([&](Time now) { policy_.EndStream(permit, cleanup, now); });
}

void Scheduler::Close() {
  Handle([&](Time now) { policy_.Close(now); });
}

std::vector<int> Scheduler::OpenSeats(int size) {
  return Handle([&](Time) { return policy_.OpenSeats(size); });
}

bool Scheduler::Admit(const std::shared_ptr<Member>& member) {
  return Handle([&](Time now) { return policy_.Admit(member, now); });
}

bool Scheduler::Confirm(Member& member, bool had_peers) {
  return Handle([&](Time now) { return policy_.Confirm(member, had_peers, now); });
}

void Scheduler::Lose(int index, int generation, const std::string& reason, const Member* newcomer) {
  Handle([&](Time now) { policy_.Lose(index, generation, reason, newcomer, now); });
}

void Scheduler::Reseat(const Members& members) {
  Handle([&](Time now) { policy_.Reseat(members, now); });
}

void Scheduler::SetAside(const std::shared_ptr<Member>& member, const std::string& what_happened) {
  Handle([&](Time now) { policy_.SetAside(member, what_happened, now); });
}

void Scheduler::Break(const Error& error) {
  Handle([&](Time now) { policy_.Break(error, now); });
}

void Scheduler::Pause() {
  std::this_thread::sleep_for(std::chrono::milliseconds(2));
  CheckWait();
}

Members Scheduler::CloseSeats(int size) {
  const Time start = Clock::now();
  Handle([&](Time now) { policy_.Narrow(size, now); });
  try {
    for (;; Pause()) {
      const auto leaving = Handle([&](Time now) { return policy_.TryCloseSeats(start, now); });
      if (leaving) return *leaving;
    }
  } catch (...) {
    Handle([&](Time now) { policy_.Narrow(policy_.seats().size(), now); });
    throw;
  }
}

void Scheduler::WaitForCleanup(const Member& member, uint64_t serial) {
  for (;; Pause()) {
    const std::lock_guard lock(mutex_);
    if (member.has_left || !member.cleanups.count(serial)) return;
  }
}

void Scheduler::Drain() {
  Lock lock(mutex_);
  while (!policy_.is_idle() && !IsExiting()) changed_.wait_for(lock, kCheckInterval);
  changed_.wait_for(lock, kTimeToStop, [this] {
    const Members members = policy_.Present();
    return std::all_of(members.begin(), members.end(),
                       [](const auto& member) { return member->running.empty(); });
  });
  timer_changed_.notify_all();
}

bool Scheduler::Post(const Member& member, std::function<void()> job) {
  const std::lock_guard lock(mutex_);
  member.interpreter->Post(std::move(job));
  return member.running.empty();
}

bool Scheduler::HasRoom() {
  if (!has_queue_limit_) return true;
  const std::lock_guard lock(mutex_);
  return policy_.HasRoom();
}

bool Scheduler::IsRunning(const Task& task) {
  const std::lock_guard lock(mutex_);
  return task.phase != Phase::kQueued && !task.HasEnded();
}

Tasks Scheduler::UnendedTasks() {
  Tasks tasks;
  const std::lock_guard lock(mutex_);
  for (const auto& task : policy_.UnendedTasks()) {
    tasks.push_back(std::static_pointer_cast<Task>(task));
  }
  return tasks;
}

std::vector<Seat> Scheduler::Seats() {
  const std::lock_guard lock(mutex_);
  return policy_.seats();
}

Members Scheduler::SeatedMembers() {
  Members members;
  for (const Seat& seat : Seats()) {
    if (seat.member) members.push_back(seat.member);
  }
  return members;
}

Members Scheduler::Peers() {
  Members members;
  const std::lock_guard lock(mutex_);
  for (const auto& [member, loss] : policy_.seats()) {
    if (member && !member->is_on_trial) members.push_back(member);
  }
  return members;
}

Members Scheduler::AllMembers() {
  const std::lock_guard lock(mutex_);
  return policy_.Present();
}

Stats Scheduler::stats() {
  const std::lock_guard lock(mutex_);
  Stats stats = stats_;
  stats.queue_depth = policy_.queue_depth();
  stats.latency = latencies_.ToHistogram();
  for (const auto& [member, loss] : policy_.seats()) {
    if (loss) stats.failure = loss->message();
    if (!member) continue;
    stats.busy_interpreters += !member->running.empty() || member->IsReserved();
    if (member->running.empty()) continue;
    stats.busy_seconds[member->index] += Seconds(Clock::now() - member->started);
  }
  if (policy_.breakage()) stats.failure = policy_.breakage()->message();
  return stats;
}

ObjectStats Scheduler::StatsOf(const ObjectCounts& counts) {
  const std::lock_guard lock(mutex_);
  return counts.ToStats();
}

}  // namespace torch_deploy::internal
