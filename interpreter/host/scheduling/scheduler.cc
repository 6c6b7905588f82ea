#include "interpreter/host/scheduling/scheduler.h"

#include <algorithm>
#include <thread>

#include "interpreter/host/interpreters/process.h"
#include "interpreter/host/scheduling/counters.h"
#include "interpreter/loader/libc_overrides/signals.h"

namespace torch_deploy::internal {
namespace {

thread_local const Scheduler* timer_owner = nullptr;

Error DeadlineExceeded() { return Error(Error::Kind::kDeadlineExceeded, "The deadline passed."); }

}  // namespace

Scheduler::Scheduler(const std::vector<Interpreter*>& interpreters,
                     std::optional<size_t> queue_limit)
    : queue_limit_(queue_limit),
      queue_(interpreters.size()),
      stats_(EmptyStats(interpreters.size())) {
  for (Interpreter* interpreter : interpreters) slots_.push_back({interpreter, false, {}});
}

void Scheduler::CheckOpen() const {
  if (is_closed_) throw Error(Error::Kind::kClosed, "The pool is closed.");
}

void Scheduler::Submit(const std::shared_ptr<Task>& task) {
  std::unique_lock lock(mutex_);
  CheckOpen();
  const Routing& routing = task->routing;
  task->submitted = Clock::now();
  queue_.Push(task);
  if (routing.deadline && *routing.deadline <= task->submitted) {
    queue_.Remove(*task);
    MarkEnded(*task, DeadlineExceeded());
    lock.unlock();
    task->work = {};
    return task->End({{}, DeadlineExceeded()});
  }
  StartWhatCanRun();
  const bool is_waiting = task->phase == Task::Phase::kQueued;
  if (is_waiting && routing.is_limited && queue_limit_ && queue_.limited_count() > *queue_limit_) {
    queue_.Remove(*task);
    ++stats_.rejections;
    throw Error(Error::Kind::kQueueFull, "The queue is full: its limit is " +
                                             std::to_string(*queue_limit_) + " waiting calls.");
  }
  if (routing.deadline) deadlines_[{*routing.deadline, task->order}] = task;
  if ((routing.deadline && deadlines_.begin()->second == task) || (is_waiting && routing.batch)) {
    WakeTimer();
  }
}

void Scheduler::StartWhatCanRun(int preferred) {
  const Clock::time_point now = is_closed_ ? Clock::time_point::max() : Clock::now();
  const int count = slots_.size();
  const auto is_held = [](const Slot& slot) { return !slot.holds.empty(); };
  for (int step = 0; step < count && !queue_.empty(); ++step) {
    const int index = (preferred + step) % count;
    const Slot& slot = slots_[index];
    if (slot.is_running) continue;
    Tasks tasks =
        is_held(slot)
            ? queue_.TakeHeld(index, slot.holds, std::all_of(slots_.begin(), slots_.end(), is_held))
            : queue_.Take(index, now);
    if (!tasks.empty()) Start(index, std::move(tasks));
  }
}

void Scheduler::Start(int index, Tasks tasks) {
  Slot& slot = slots_[index];
  slot.is_running = true;
  const uint64_t serial = slot.interpreter->NewSerial();
  for (const auto& task : tasks) {
    task->phase = Task::Phase::kRunning;
    task->interpreter = index;
    if (task->work.request.operation && !task->routing.batch) task->interruptible_serial = serial;
    if (const auto& hold = task->routing.takes) {
      hold->interpreter = index;
      if (!is_closed_ && !hold->has_ended) slot.holds.push_back(hold);
    }
  }
  // What is left of its lane makes the next batch, which is due at another time.
  if (tasks[0]->routing.batch && !queue_.empty()) WakeTimer();
  slot.interpreter->Post([self = shared_from_this(), index, serial, tasks = std::move(tasks)] {
    self->Run(index, serial, tasks);
  });
}

// A running task's work is this thread's alone.
void Scheduler::Run(int index, uint64_t serial, const Tasks& tasks) {
  const Clock::time_point start = Clock::now();
  std::vector<const Message*> arguments;
  for (const auto& task : tasks) arguments.push_back(&task->work.arguments);
  const Request& request = tasks[0]->work.request;
  std::vector<Reply> replies = request.operation
                                   ? slots_[index].interpreter->Dispatch(serial, request, arguments)
                                   : std::vector<Reply>(1);
  for (size_t at = 0; at < tasks.size(); ++at) {
    Task& task = *tasks[at];
    task.work = {};
    for (uint64_t number : replies[at].handles) {
      replies[at].outcome.result.objects.push_back(
          std::make_shared<Remote>(task.pool, number, index, task.routing.under));
    }
  }

  // The interpreter is free, and the stats are right, before any caller wakes.
  std::vector<size_t> unended;
  {
    const std::lock_guard lock(mutex_);
    for (size_t at = 0; at < tasks.size(); ++at) {
      if (tasks[at]->phase == Task::Phase::kEnded) continue;
      MarkEnded(*tasks[at], replies[at].outcome.error);
      unended.push_back(at);
    }
    stats_.busy_seconds[index] += Seconds(Clock::now() - start);
    stats_.batches += tasks[0]->routing.batch != nullptr;
    slots_[index].is_running = false;
    StartWhatCanRun(index);
    if (is_closed_) idle_.notify_all();
  }
  for (size_t at : unended) tasks[at]->End(std::move(replies[at].outcome));
}

void Scheduler::MarkEnded(Task& task, const std::optional<Error>& error) {
  task.phase = Task::Phase::kEnded;
  if (task.routing.deadline) deadlines_.erase({*task.routing.deadline, task.order});
  if (task.routing.is_counted) CountCall(stats_, Clock::now() - task.submitted, error);
}

bool Scheduler::Abort(Task& task, Error error) {
  Work unused;
  {
    const std::lock_guard lock(mutex_);
    if (task.phase == Task::Phase::kEnded) return false;
    if (task.phase == Task::Phase::kQueued) {
      queue_.Remove(task);
      unused = std::exchange(task.work, {});
      if (task.routing.batch) WakeTimer();
      idle_.notify_all();
    } else if (task.interruptible_serial) {
      slots_[task.interpreter].interpreter->Interrupt(task.interruptible_serial);
    }
    MarkEnded(task, error);
  }
  unused = {};
  task.End({{}, std::move(error)});
  return true;
}

void Scheduler::NoteWaiter(Task& task) {
  const std::lock_guard lock(mutex_);
  if (task.phase != Task::Phase::kQueued) return;
  task.waiter = std::this_thread::get_id();
  StartWhatCanRun();
}

bool Scheduler::IsRunning(const Task& task) {
  const std::lock_guard lock(mutex_);
  return task.phase == Task::Phase::kRunning;
}

bool Scheduler::TryHold(const std::shared_ptr<Hold>& hold) {
  const std::lock_guard lock(mutex_);
  CheckOpen();
  const auto slot = std::find_if(slots_.begin(), slots_.end(), [](const Slot& each) {
    return !each.is_running && each.holds.empty();
  });
  if (slot == slots_.end()) return false;
  hold->interpreter = slot - slots_.begin();
  slot->holds.push_back(hold);
  StartWhatCanRun();  // All may be held now.
  return true;
}

void Scheduler::EndHold(const std::shared_ptr<Hold>& hold) {
  const std::lock_guard lock(mutex_);
  hold->has_ended = true;
  if (hold->interpreter == kAnyInterpreter) return;
  Holds& holds = slots_[hold->interpreter].holds;
  holds.erase(std::remove(holds.begin(), holds.end(), hold), holds.end());
  StartWhatCanRun();
}

Stats Scheduler::stats() {
  const std::lock_guard lock(mutex_);
  Stats stats = stats_;
  stats.queue_depth = queue_.limited_count();
  for (const Slot& slot : slots_) stats.busy_interpreters += slot.is_running || !slot.holds.empty();
  return stats;
}

void Scheduler::RefuseNewTasks() {
  const std::lock_guard lock(mutex_);
  is_closed_ = true;
  for (Slot& slot : slots_) slot.holds.clear();
  StartWhatCanRun();
}

void Scheduler::Drain() {
  RefuseNewTasks();
  std::unique_lock lock(mutex_);
  const auto is_idle = [this] {
    return queue_.empty() &&
           std::none_of(slots_.begin(), slots_.end(), [](auto& slot) { return slot.is_running; });
  };
  while (!is_idle() && !IsExiting()) idle_.wait_for(lock, std::chrono::milliseconds(100));
  timer_changed_.notify_all();
}

bool Scheduler::IsOwnThread() const {
  const Interpreter* current = Interpreter::Current();
  return timer_owner == this ||
         (current && std::any_of(slots_.begin(), slots_.end(),
                                 [&](const Slot& slot) { return slot.interpreter == current; }));
}

void Scheduler::WakeTimer() {
  if (!has_timer_) std::thread([self = shared_from_this()] { self->RunTimer(); }).detach();
  has_timer_ = true;
  timer_changed_.notify_all();
}

void Scheduler::RunTimer() {
  timer_owner = this;
  loader::BlockHostSignals();
  std::unique_lock lock(mutex_);
  while (!IsExiting() && (!is_closed_ || !deadlines_.empty())) {
    const Clock::time_point now = Clock::now();
    StartWhatCanRun();
    Clock::time_point next = queue_.NextBatchTime(now).value_or(now + std::chrono::hours(1));
    if (!deadlines_.empty()) next = std::min(next, deadlines_.begin()->first.first);
    if (next > now) {
      timer_changed_.wait_until(lock, next);
      continue;
    }
    std::shared_ptr<Task> late = deadlines_.begin()->second;
    lock.unlock();
    Abort(*late, DeadlineExceeded());
    late.reset();
    lock.lock();
  }
}

}  // namespace torch_deploy::internal
