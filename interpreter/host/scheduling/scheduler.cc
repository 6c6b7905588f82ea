#include "interpreter/host/scheduling/scheduler.h"

#include <algorithm>

#include "interpreter/host/interpreters/polling.h"
#include "interpreter/host/interpreters/process.h"
#include "interpreter/host/objects/updates.h"
#include "interpreter/host/scheduling/pool_core.h"

namespace torch_deploy::internal {
namespace {

// How long closing waits for a call that has been interrupted. It may be in a long native call.
constexpr auto kTimeToStop = std::chrono::seconds(1);

bool HasEnded(const std::shared_ptr<Task>& task) { return task->phase == Task::Phase::kEnded; }

// Whether each interpreter is held, or has been running one task for a second.
template <class Seats>
bool AreAllHeldOrSlow(const Seats& seats) {
  const Clock::time_point long_ago = Clock::now() - std::chrono::seconds(1);
  return std::all_of(seats.begin(), seats.end(), [&](const auto& seat) {
    const Member* member = seat.member.get();
    return !member || !member->holds.empty() ||
           (!member->running.empty() && member->started <= long_ago);
  });
}

}  // namespace

Scheduler::Scheduler(const Members& members, const PoolOptions& options)
    : queue_limit_(options.queue_limit),
      stuck_after_(options.stuck_after),
      max_tasks_(options.max_tasks_per_child),
      size_(members.size()) {
  for (const auto& member : members) seats_.push_back({member, {}});
  SpinBeforeSleeping(mutex_);
  stats_.busy_seconds.resize(size_);
}

void Scheduler::CheckOpen() const {
  if (breakage_) throw *breakage_;
  if (is_closed_) throw Error(Error::Kind::kClosed, "The pool is closed.");
}

void Scheduler::Enqueue(const std::shared_ptr<Task>& task) {
  task->submitted = Clock::now();
  queue_.Push(task);
  ++unended_count_;
}

void Scheduler::Submit(const std::shared_ptr<Task>& task) {
  Aftermath aftermath;
  const std::lock_guard lock(mutex_);
  const Routing& routing = task->routing;
  // A call that was made before the pool closed may need to make others.
  if (!routing.caller || unended_count_ == 0 || breakage_) CheckOpen();
  Enqueue(task);
  std::optional<Error> error = WhyUnreachable(*task);
  const bool is_held = routing.under && !routing.under->has_ended;
  if (!error && routing.member && !is_held) {
    error = routing.member->retirement;
    if (!error && routing.interpreter >= size_) error = LeftInResize(routing.interpreter);
  }
  if (routing.deadline && *routing.deadline <= task->submitted) error = DeadlineExceeded(*task);
  if (error) {
    aftermath = Abort(*task, std::move(*error));
    return;
  }
  const auto is_over_limit = [&] {
    return task->phase == Task::Phase::kQueued && routing.is_limited && queue_limit_ &&
           queue_.limited_count() > *queue_limit_;
  };
  if (queue_limit_) StartWhatCanRun(kRespectStreams);
  if (is_over_limit()) {  // Batches then stop waiting for more calls.
    queue_.ReleaseBatches(Clock::time_point::max());
    StartWhatCanRun(kRespectStreams);
  }
  if (is_over_limit()) {
    queue_.Remove(*task);
    --unended_count_;
    ++stats_.rejections;
    WakeTimer();
    throw Error(Error::Kind::kQueueFull, "The queue is full: its limit is " +
                                             std::to_string(*queue_limit_) + " waiting calls.");
  }
  if (routing.deadline) deadlines_[{*routing.deadline, task->order}] = task;
  StartWhatCanRun();
}

bool Scheduler::HasRoom() {
  if (!queue_limit_) return true;
  const std::lock_guard lock(mutex_);
  const auto would_end_or_run = [](const Seat& seat) {
    return seat.member ? seat.member->running.empty() && seat.member->holds.empty() : !!seat.loss;
  };
  return is_closed_ || queue_.limited_count() < *queue_limit_ ||
         std::any_of(seats_.begin(), seats_.begin() + size_, would_end_or_run);
}

void Scheduler::StartWhatCanRun(StreamRule rule, int preferred) {
  free_seats_.clear();
  bool all_are_held = true;
  for (int index = 0; index < static_cast<int>(seats_.size()) && !queue_.empty(); ++index) {
    const Member* member = seats_[index].member.get();
    if (!member) continue;
    all_are_held &= !member->holds.empty() || index >= size_;
    if (!member->running.empty()) continue;
    free_seats_.emplace_back(index == preferred ? -1 : member->load.load(), index);
  }
  std::sort(free_seats_.begin(), free_seats_.end());
  // An interpreter that has just finished takes what waits, however few.
  const bool hurries = is_closed_ || preferred != kAnyInterpreter;
  const Clock::time_point now = hurries ? Clock::time_point::max() : Clock::now();
  for (const auto& [rank, index] : free_seats_) {
    if (queue_.empty()) break;
    queue_.ReleaseBatches(now);
    const std::shared_ptr<Member>& member = seats_[index].member;
    Reach reach = member->holds.empty() || all_are_held ? Reach::kAny : Reach::kItsObjects;
    if (index >= size_) reach = Reach::kItsIndex;
    Feed(member, member->is_on_trial ? Reach::kBroadcasts : reach, rule);
  }
  for (const auto& member : retired_) {
    if (member->running.empty()) Feed(member, Reach::kNothingElse, rule);
  }
  if (!retired_.empty()) DismissIdleRetired();
  WakeTimer();
}

void Scheduler::Feed(const std::shared_ptr<Member>& member, Reach reach, StreamRule rule) {
  Tasks tasks;
  if (!member->holds.empty()) {
    // The others may be waiting for clients' calls that need this interpreter.
    const bool is_last_resort = reach == Reach::kItsObjects && AreAllHeldOrSlow(seats_);
    tasks = queue_.TakeForHolders(*member, is_last_resort ? Reach::kAny : reach);
  }
  if (!tasks.empty()) {
    member->unused_since.reset();
  } else if (member->holds.empty() || rule == kShareWithStreams) {
    tasks = queue_.Take(*member, reach);
  }
  if (!tasks.empty()) Start(member, std::move(tasks));
}

void Scheduler::Start(const std::shared_ptr<Member>& member, Tasks tasks) {
  member->running = tasks;
  member->started = Clock::now();
  const uint64_t serial = member->interpreter->NewSerial();
  for (const auto& task : tasks) {
    const Routing& routing = task->routing;
    task->phase = Task::Phase::kRunning;
    task->member = member;
    task->serial = serial;
    task->started = member->started;
    member->calls += routing.is_counted && !routing.is_broadcast;
    if (routing.takes) {
      if (task->work.request.operation) routing.takes->stream_subject = routing.subject;
      routing.takes->takes_turns = routing.concurrency > 1;
      Grant(member, routing.takes);
    }
    if (routing.takes || (routing.under && !routing.under->has_ended)) member->unused_since.reset();
  }
  const Routing& first = tasks[0]->routing;
  if (first.batch && first.counts) first.counts->batch_sizes.Add(tasks.size());
  member->interpreter->Post(
      [self = shared_from_this(), member, tasks = std::move(tasks)] { self->Run(member, tasks); });
}

void Scheduler::Grant(const std::shared_ptr<Member>& member, const std::shared_ptr<Hold>& hold) {
  hold->member = member;
  if (hold->has_ended || (is_closed_ && !hold->ends_with_call)) return;
  if (!hold->takes_turns) return member->holds.push_back(hold);
  member->turns[*hold->stream_subject].insert(hold);
  ++member->load;
}

void Scheduler::Release(const std::shared_ptr<Hold>& hold) {
  if (!hold->member) return;
  Member& member = *hold->member;
  if (!hold->takes_turns) {
    Holds& holds = member.holds;
    holds.erase(std::remove(holds.begin(), holds.end(), hold), holds.end());
  } else if (const auto at = member.turns.find(*hold->stream_subject); at != member.turns.end()) {
    member.load -= at->second.erase(hold);
    if (at->second.empty()) member.turns.erase(at);
  }
}

// A running task's work is this thread's alone.
void Scheduler::Run(const std::shared_ptr<Member>& member, const Tasks& tasks) {
  std::vector<const Message*> arguments;
  for (const auto& task : tasks) arguments.push_back(&task->work.arguments);
  const Request& request = tasks[0]->work.request;
  std::vector<Reply> replies =
      request.operation ? member->interpreter->Dispatch(tasks[0]->serial, request, arguments)
                        : std::vector<Reply>(1);
  for (size_t at = 0; at < tasks.size(); ++at) {
    Task& task = *tasks[at];
    Outcome& outcome = replies[at].outcome;
    if (outcome.has_effect && task.work.request.choices == 1) {
      KeepLoneUpdate(*task.pool, *member, task.work);
    }
    task.work = {};
    for (uint64_t number : replies[at].handles) {
      outcome.result.objects.push_back(
          std::make_shared<Remote>(task.pool, number, member, task.routing.under));
    }
    if (auto error = task.pool->services().WhySpoilt()) {
      outcome = {{}, std::move(error)};
    }
  }

  // The interpreter is free, and the stats are right, before any caller wakes.
  std::vector<size_t> answered;
  {
    const std::lock_guard lock(mutex_);
    for (size_t at = 0; at < tasks.size(); ++at) {
      if (tasks[at]->routing.resumes && !HasEnded(tasks[at])) MarkEnded(*tasks[at], {});
      const std::shared_ptr<Task>& caller = CallerOf(tasks[at]);
      if (HasEnded(caller)) {
        if (!replies[at].is_pending) EndCleanup(*member, caller->serial);
        continue;
      }
      if (replies[at].is_pending) {
        Suspend(caller);
      } else {
        MarkEnded(*caller, replies[at].outcome.error);
        answered.push_back(at);
      }
    }
    const Clock::time_point now = Clock::now();
    if (IsSeated(*member)) stats_.busy_seconds[member->index] += Seconds(now - member->started);
    stats_.batches += tasks[0]->routing.batch != nullptr;
    for (auto& [serial, cleanup] : member->cleanups) {
      if (!tasks[0]->routing.IsOfLoop())
        cleanup.since += now - std::max(member->started, cleanup.since);
    }
    member->running.clear();
    member->interrupted_since.reset();
    if (!member->unused_since) member->unused_since = now;
    RetireIfWornOut(member);
    StartWhatCanRun(kShareWithStreams, member->index);
    if (is_closed_) idle_.notify_all();
  }
  std::vector<Callbacks> callbacks;
  for (size_t at : answered) {
    if (const auto& on_answer = CallerOf(tasks[at])->routing.on_answer) on_answer();
    callbacks.push_back(CallerOf(tasks[at])->End(std::move(replies[at].outcome)));
  }
  for (const Callbacks& each : callbacks) RunAll(each);
}

void Scheduler::MarkEnded(Task& task, const std::optional<Error>& error) {
  if (task.phase == Task::Phase::kSuspended) EndSuspension(task, /*is_aborted=*/false);
  task.phase = Task::Phase::kEnded;
  --unended_count_;
  const Routing& routing = task.routing;
  if (routing.deadline) deadlines_.erase({*routing.deadline, task.order});
  if (!routing.is_counted) return;
  const Clock::time_point now = Clock::now();
  CountCall(stats_, error);
  latencies_.Add(Seconds(now - task.submitted));
  if (!routing.counts) return;
  routing.counts->failed += error.has_value();
  routing.counts->waits.Add(Seconds((task.member ? task.started : now) - task.submitted));
  if (task.member) routing.counts->runs.Add(Seconds(now - task.started));
}

Scheduler::Aftermath Scheduler::Abort(Task& task, Error error) {
  Aftermath aftermath{task.shared_from_this(), {}, {}};
  const Task::Phase phase = task.phase;
  if (phase == Task::Phase::kQueued) {
    queue_.Remove(task);
    aftermath.work = std::exchange(task.work, {});
  }
  if (phase == Task::Phase::kSuspended) {
    EndSuspension(task, /*is_aborted=*/true);
    task.phase = Task::Phase::kRunning;
  }
  MarkEnded(task, error);
  if (Member* member = task.member.get()) {
    const Tasks& running = member->running;
    // A batch runs on for as long as one of its callers waits.
    const bool is_useless = phase == Task::Phase::kSuspended
                                ? !running.empty() && running[0]->routing.IsOfLoop()
                                : std::all_of(running.begin(), running.end(), HasEnded);
    if (is_useless || phase == Task::Phase::kSuspended) member->interpreter->Interrupt(task.serial);
    if (is_useless) NoteInterrupted(*member);
  }
  WakeTimer();
  idle_.notify_all();
  aftermath.callbacks = task.End({{}, std::move(error)});
  return aftermath;
}

bool Scheduler::Cancel(Task& task, bool interrupt) {
  std::unique_lock lock(mutex_);
  if (task.phase == Task::Phase::kEnded) {
    lock.unlock();
    while (!task.HasEnded()) std::this_thread::yield();  // Run() is about to say so.
    return false;
  }
  if (task.phase != Task::Phase::kQueued && !interrupt) return false;
  const Aftermath aftermath =
      Abort(task, Error(Error::Kind::kCancelled, "The call was cancelled."));
  if (task.turn) StartWhatCanRun();
  lock.unlock();
  RunAll(aftermath.callbacks);
  return true;
}

void Scheduler::NoteWaiter(Task& task) {
  const std::thread::id waiter = std::this_thread::get_id();
  const std::lock_guard lock(mutex_);
  if (task.phase != Task::Phase::kQueued || waiter == task.waiter) return;
  queue_.SetWaiter(task, waiter);
  StartWhatCanRun();
}

void Scheduler::LetBroadcastsIntoOwnLeases() {
  const std::thread::id waiter = std::this_thread::get_id();
  const auto is_own = [&](const auto& hold) { return hold->holder == waiter; };
  const std::lock_guard lock(mutex_);
  for (const auto& [member, loss] : seats_) {
    if (!member || std::none_of(member->holds.begin(), member->holds.end(), is_own)) continue;
    for (const auto& task : queue_.All()) {
      const Routing& routing = task->routing;
      if (routing.is_broadcast && routing.interpreter == member->index) {
        queue_.SetWaiter(*task, waiter);
      }
    }
  }
  StartWhatCanRun();
}

bool Scheduler::IsRunning(const Task& task) {
  const std::lock_guard lock(mutex_);
  return task.phase != Task::Phase::kQueued && !task.HasEnded();
}

Tasks Scheduler::UnendedTasks() {
  const std::lock_guard lock(mutex_);
  Tasks tasks = queue_.All();
  for (const auto& member : Present()) {
    tasks.insert(tasks.end(), member->running.begin(), member->running.end());
    for (const auto& [serial, task] : member->suspended) tasks.push_back(task);
  }
  const auto is_no_call = [](const auto& task) {
    return HasEnded(task) || task->routing.IsOfLoop();
  };
  tasks.erase(std::remove_if(tasks.begin(), tasks.end(), is_no_call), tasks.end());
  return tasks;
}

bool Scheduler::Post(const Member& member, std::function<void()> job) {
  const std::lock_guard lock(mutex_);
  member.interpreter->Post(std::move(job));
  return member.running.empty();
}

bool Scheduler::TryHold(const std::shared_ptr<Hold>& hold) {
  const std::lock_guard lock(mutex_);
  CheckOpen();
  for (int index = 0; index < size_; ++index) {
    const std::shared_ptr<Member>& member = seats_[index].member;
    if (!member || member->is_on_trial || HasWork(*member)) continue;
    Grant(member, hold);
    member->unused_since = Clock::now();
    StartWhatCanRun();  // All may be held now.
    return true;
  }
  return false;
}

void Scheduler::EndHold(const std::shared_ptr<Hold>& hold) {
  const std::lock_guard lock(mutex_);
  if (hold->has_ended.exchange(true)) return;
  Release(hold);
  if (hold->member) RetireIfWornOut(hold->member);
  StartWhatCanRun();
}

Stats Scheduler::stats() {
  const std::lock_guard lock(mutex_);
  Stats stats = stats_;
  stats.queue_depth = queue_.limited_count();
  stats.latency = latencies_.ToHistogram();
  for (const auto& [member, loss] : seats_) {
    if (loss) stats.failure = loss->message();
    if (!member) continue;
    stats.busy_interpreters += !member->running.empty() || !member->holds.empty();
    if (member->running.empty()) continue;
    stats.busy_seconds[member->index] += Seconds(Clock::now() - member->started);
  }
  if (breakage_) stats.failure = breakage_->message();
  return stats;
}

ObjectStats Scheduler::StatsOf(const ObjectCounts& counts) {
  const std::lock_guard lock(mutex_);
  return counts.ToStats();
}

void Scheduler::RefuseNewTasks() {
  const std::lock_guard lock(mutex_);
  is_closed_ = true;
  for (const auto& member : Present()) {
    Holds holds = member->holds;
    for (const auto& [subject, turns] : member->turns) {
      holds.insert(holds.end(), turns.begin(), turns.end());
    }
    for (const auto& hold : holds) {
      if (!hold->ends_with_call) Release(hold);
    }
  }
  StartWhatCanRun();
}

void Scheduler::Drain() {
  std::unique_lock lock(mutex_);
  while (unended_count_ > 0 && !IsExiting()) idle_.wait_for(lock, kCheckInterval);
  is_drained_ = true;
  idle_.wait_for(lock, kTimeToStop, [this] {
    const Members members = Present();
    return std::all_of(members.begin(), members.end(),
                       [](const auto& member) { return member->running.empty(); });
  });
  timer_changed_.notify_all();
}

}  // namespace torch_deploy::internal
