#include "interpreter/host/scheduling/task_queue.h"

#include <algorithm>

namespace torch_deploy::internal {
namespace {

Clock::time_point DueTime(const Task& first) {
  return first.submitted + first.routing.batch->max_wait;
}

}  // namespace

TaskQueue::BatchKey TaskQueue::KeyOf(const Task& task) {
  const Request& request = task.work.request;
  return {task.routing.batch.get(), request.target, request.path, request.stream};
}

void TaskQueue::Push(const std::shared_ptr<Task>& task) {
  const Routing& routing = task->routing;
  task->lane = routing.interpreter != kAnyInterpreter ? &pinned_[routing.interpreter]
               : routing.batch                        ? &batches_[KeyOf(*task)]
                                                      : &shared_;
  task->place = task->lane->insert(task->lane->end(), task);
  task->order = ++last_order_;
  ++size_;
  limited_count_ += routing.is_limited;
}

void TaskQueue::Remove(Task& task) {
  --size_;
  limited_count_ -= task.routing.is_limited;
  Task::Lane* lane = std::exchange(task.lane, nullptr);
  lane->erase(task.place);
  if (lane->empty() && task.routing.batch && task.routing.interpreter == kAnyInterpreter) {
    batches_.erase(KeyOf(task));
  }
}

Tasks TaskQueue::TakeFrom(Task& first, size_t count) {
  Tasks tasks;
  for (auto place = first.place; place != first.lane->end() && tasks.size() < count; ++place) {
    tasks.push_back(*place);
  }
  for (const auto& task : tasks) Remove(*task);
  return tasks;
}

Tasks TaskQueue::Take(int interpreter, Clock::time_point now) {
  Task* oldest = nullptr;
  size_t count = 0;
  const auto consider = [&](const Task::Lane& lane, size_t most) {
    if (lane.empty() || (oldest && oldest->order < lane.front()->order)) return;
    oldest = lane.front().get();
    count = most;
  };
  consider(pinned_[interpreter], 1);
  consider(shared_, 1);
  for (const auto& [key, lane] : batches_) {
    const size_t most = lane.front()->routing.batch->max_batch;
    if (lane.size() >= most || DueTime(*lane.front()) <= now) consider(lane, most);
  }
  return oldest ? TakeFrom(*oldest, count) : Tasks();
}

Tasks TaskQueue::TakeHeld(int interpreter, const Holds& holds, bool all_are_held) {
  const auto may_run = [&](const std::shared_ptr<Task>& task) {
    const bool is_lease = !task->work.request.operation;
    return std::any_of(holds.begin(), holds.end(), [&](const std::shared_ptr<Hold>& hold) {
      return task->routing.under == hold ||
             (!is_lease && task->waiter != std::thread::id() && task->waiter == hold->holder);
    });
  };
  std::vector<const Task::Lane*> lanes = {&pinned_[interpreter]};
  if (all_are_held) {
    lanes.push_back(&shared_);
    for (const auto& [key, lane] : batches_) lanes.push_back(&lane);
  }
  for (const Task::Lane* lane : lanes) {
    const auto found = std::find_if(lane->begin(), lane->end(), may_run);
    if (found != lane->end()) return TakeFrom(**found, 1);
  }
  return {};
}

std::optional<Clock::time_point> TaskQueue::NextBatchTime(Clock::time_point now) const {
  std::optional<Clock::time_point> next;
  for (const auto& [key, lane] : batches_) {
    const Clock::time_point due = DueTime(*lane.front());
    if (due > now && (!next || due < *next)) next = due;
  }
  return next;
}

}  // namespace torch_deploy::internal
