#include "interpreter/host/scheduling/scheduler.h"

#include <algorithm>

#include "interpreter/host/interpreters/process.h"
#include "interpreter/host/scheduling/counters.h"
#include "interpreter/host/scheduling/pool_core.h"

namespace torch_deploy::internal {
namespace {

// How long closing waits for a call that has been interrupted. It may be in a long sleep.
constexpr auto kTimeToStop = std::chrono::seconds(1);

bool HasEnded(const std::shared_ptr<Task>& task) { return task->phase == Task::Phase::kEnded; }

}  // namespace

Scheduler::Scheduler(const std::vector<Interpreter*>& interpreters,
                     std::optional<size_t> queue_limit)
    : queue_limit_(queue_limit),
      handle_counts_(interpreters.size()),
      queue_(interpreters.size()),
      stats_(EmptyStats(interpreters.size())) {
  for (Interpreter* interpreter : interpreters) slots_.emplace_back().interpreter = interpreter;
}

void Scheduler::CheckOpen() const {
  if (is_closed_) throw Error(Error::Kind::kClosed, "The pool is closed.");
}

void Scheduler::Submit(const std::shared_ptr<Task>& task) {
  Aftermath aftermath;
  const std::lock_guard lock(mutex_);
  CheckOpen();
  const Routing& routing = task->routing;
  task->submitted = Clock::now();
  queue_.Push(task);
  ++unended_count_;
  if (routing.deadline && *routing.deadline <= task->submitted) {
    aftermath = Abort(*task, DeadlineExceeded());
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

void Scheduler::StartWhatCanRun(Manner manner, int preferred) {
  free_slots_.clear();
  bool all_are_held = true;
  for (int index = 0; index < static_cast<int>(slots_.size()) && !queue_.empty(); ++index) {
    all_are_held &= !slots_[index].holds.empty();
    if (!slots_[index].running.empty()) continue;
    free_slots_.emplace_back(index == preferred ? -1 : handle_counts_[index].load(), index);
  }
  std::sort(free_slots_.begin(), free_slots_.end());
  const Clock::time_point now = is_closed_ ? Clock::time_point::max() : Clock::now();
  for (const auto& [rank, index] : free_slots_) {
    if (queue_.empty()) break;
    queue_.ReleaseBatches(now);
    Slot& slot = slots_[index];
    Tasks tasks;
    if (!slot.holds.empty()) tasks = queue_.TakeForHolders(index, slot.holds, all_are_held);
    if (!tasks.empty()) {
      slot.unused_since.reset();
    } else if (slot.holds.empty() || manner == kShareWithStreams) {
      tasks = queue_.Take(index, slot.holds, all_are_held);
    }
    if (!tasks.empty()) Start(index, std::move(tasks));
  }
  WakeTimer();
}

void Scheduler::Start(int index, Tasks tasks) {
  Slot& slot = slots_[index];
  slot.running = tasks;
  slot.serial = slot.interpreter->NewSerial();
  slot.started = Clock::now();
  for (const auto& task : tasks) {
    task->phase = Task::Phase::kRunning;
    task->interpreter = index;
    if (const auto& hold = task->routing.takes) {
      if (task->work.request.operation) hold->stream_subject = task->routing.subject;
      Grant(index, hold);
      slot.unused_since.reset();
    }
  }
  slot.interpreter->Post([self = shared_from_this(), index, serial = slot.serial,
                          tasks = std::move(tasks)] { self->Run(index, serial, tasks); });
}

void Scheduler::Grant(int index, const std::shared_ptr<Hold>& hold) {
  hold->interpreter = index;
  if (!is_closed_ && !hold->has_ended) slots_[index].holds.push_back(hold);
}

// A running task's work is this thread's alone.
void Scheduler::Run(int index, uint64_t serial, const Tasks& tasks) {
  std::vector<const Message*> arguments;
  for (const auto& task : tasks) arguments.push_back(&task->work.arguments);
  const Request& request = tasks[0]->work.request;
  Slot& slot = slots_[index];
  std::vector<Reply> replies = request.operation
                                   ? slot.interpreter->Dispatch(serial, request, arguments)
                                   : std::vector<Reply>(1);
  for (size_t at = 0; at < tasks.size(); ++at) {
    Task& task = *tasks[at];
    task.work = {};
    for (uint64_t number : replies[at].handles) {
      replies[at].outcome.result.objects.push_back(
          std::make_shared<Remote>(task.pool, number, index, task.routing.under));
    }
    if (auto error = task.pool->services().WhySpoilt(task.routing.subject)) {
      replies[at].outcome = {{}, std::move(error)};
    }
  }

  // The interpreter is free, and the stats are right, before any caller wakes.
  std::vector<size_t> unended;
  {
    const std::lock_guard lock(mutex_);
    for (size_t at = 0; at < tasks.size(); ++at) {
      if (HasEnded(tasks[at])) continue;
      MarkEnded(*tasks[at], replies[at].outcome.error);
      unended.push_back(at);
    }
    const Clock::time_point now = Clock::now();
    stats_.busy_seconds[index] += Seconds(now - slot.started);
    stats_.batches += tasks[0]->routing.batch != nullptr;
    slot.running.clear();
    if (!slot.unused_since) slot.unused_since = now;
    StartWhatCanRun(kShareWithStreams, index);
    if (is_closed_) idle_.notify_all();
  }
  std::vector<Callbacks> callbacks;
  for (size_t at : unended) callbacks.push_back(tasks[at]->End(std::move(replies[at].outcome)));
  for (const Callbacks& each : callbacks) RunAll(each);
}

void Scheduler::MarkEnded(Task& task, const std::optional<Error>& error) {
  task.phase = Task::Phase::kEnded;
  --unended_count_;
  if (task.routing.deadline) deadlines_.erase({*task.routing.deadline, task.order});
  if (task.routing.is_counted) CountCall(stats_, Clock::now() - task.submitted, error);
}

Scheduler::Aftermath Scheduler::Abort(Task& task, Error error) {
  Aftermath aftermath{task.shared_from_this(), {}, {}};
  const bool was_queued = task.phase == Task::Phase::kQueued;
  if (was_queued) {
    queue_.Remove(task);
    aftermath.work = std::exchange(task.work, {});
  }
  MarkEnded(task, error);
  if (!was_queued) {  // A batch runs on for as long as one of its callers waits.
    const Slot& slot = slots_[task.interpreter];
    if (std::all_of(slot.running.begin(), slot.running.end(), HasEnded)) {
      slot.interpreter->Interrupt(slot.serial);
    }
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
  if (task.phase == Task::Phase::kRunning && !interrupt) return false;
  const Aftermath aftermath =
      Abort(task, Error(Error::Kind::kCancelled, "The call was cancelled."));
  lock.unlock();
  RunAll(aftermath.callbacks);
  return true;
}

void Scheduler::NoteWaiter(Task& task, std::thread::id waiter) {
  const std::lock_guard lock(mutex_);
  if (task.phase != Task::Phase::kQueued) return;
  if (!task.awaited_since) task.awaited_since = Clock::now();
  if (waiter == std::thread::id() || waiter == task.waiter) return;
  queue_.SetWaiter(task, waiter);
  StartWhatCanRun();
}

bool Scheduler::IsRunning(const Task& task) {
  const std::lock_guard lock(mutex_);
  return task.phase != Task::Phase::kQueued && !task.HasEnded();
}

Tasks Scheduler::UnendedTasks() {
  const std::lock_guard lock(mutex_);
  Tasks tasks = queue_.All();
  for (const Slot& slot : slots_) {
    std::remove_copy_if(slot.running.begin(), slot.running.end(), std::back_inserter(tasks),
                        HasEnded);
  }
  return tasks;
}

bool Scheduler::Post(int index, std::function<void()> job) {
  const std::lock_guard lock(mutex_);
  slots_[index].interpreter->Post(std::move(job));
  return slots_[index].running.empty();
}

bool Scheduler::TryHold(const std::shared_ptr<Hold>& hold) {
  const std::lock_guard lock(mutex_);
  CheckOpen();
  const auto slot = std::find_if(slots_.begin(), slots_.end(), [](const Slot& each) {
    return each.running.empty() && each.holds.empty();
  });
  if (slot == slots_.end()) return false;
  Grant(slot - slots_.begin(), hold);
  slot->unused_since = Clock::now();
  StartWhatCanRun();  // All may be held now.
  return true;
}

void Scheduler::EndHold(const std::shared_ptr<Hold>& hold) {
  const std::lock_guard lock(mutex_);
  if (hold->has_ended.exchange(true) || hold->interpreter == kAnyInterpreter) return;
  Holds& holds = slots_[hold->interpreter].holds;
  holds.erase(std::remove(holds.begin(), holds.end(), hold), holds.end());
  StartWhatCanRun();
}

Stats Scheduler::stats() {
  const std::lock_guard lock(mutex_);
  Stats stats = stats_;
  stats.queue_depth = queue_.limited_count();
  for (size_t index = 0; index < slots_.size(); ++index) {
    const Slot& slot = slots_[index];
    stats.busy_interpreters += !slot.running.empty() || !slot.holds.empty();
    if (!slot.running.empty()) stats.busy_seconds[index] += Seconds(Clock::now() - slot.started);
  }
  return stats;
}

void Scheduler::RefuseNewTasks() {
  const std::lock_guard lock(mutex_);
  is_closed_ = true;
  for (Slot& slot : slots_) slot.holds.clear();
  StartWhatCanRun();
}

void Scheduler::Drain() {
  std::unique_lock lock(mutex_);
  while (unended_count_ > 0 && !IsExiting()) idle_.wait_for(lock, kCheckInterval);
  idle_.wait_for(lock, kTimeToStop, [this] {
    return std::all_of(slots_.begin(), slots_.end(), [](auto& s) { return s.running.empty(); });
  });
  timer_changed_.notify_all();
}

bool Scheduler::IsOwnThread() const {
  const Interpreter* current = Interpreter::Current();
  return current && std::any_of(slots_.begin(), slots_.end(),
                                [&](const Slot& slot) { return slot.interpreter == current; });
}

}  // namespace torch_deploy::internal
