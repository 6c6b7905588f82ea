#include "interpreter/host/scheduling/task_queue.h"

#include <algorithm>

namespace torch_deploy::internal {
namespace {

bool IsLease(const Task& task) { return !task.work.request.operation; }

Lane::Key KeyOf(const Task& task) {
  const Routing& routing = task.routing;
  const Request& request = task.work.request;
  Lane::Key key{{routing.interpreter, routing.subject, !!routing.takes, IsLease(task)}, {}};
  if (routing.batch && routing.interpreter == kAnyInterpreter) {
    key.second = {routing.batch.get(), request.target, request.path, request.stream};
  }
  return key;
}

std::pair<Clock::time_point, uint64_t> DueOf(const Lane& lane) {
  const Task& first = *lane.tasks.front();
  return {first.submitted + lane.batch()->max_wait, first.order};
}

}  // namespace

bool MayRunBeside(const Task& task, const Member& member) {
  if (IsLease(task) && (!member.turns.empty() || !member.suspended.empty())) return false;
  if (const auto turns = member.turns.find(task.routing.subject); turns != member.turns.end()) {
    const int count = turns->second.size();
    if (task.routing.takes && count >= task.routing.concurrency) return false;
  }
  const Holds& holds = member.holds;
  return std::all_of(holds.begin(), holds.end(), [&](const std::shared_ptr<Hold>& hold) {
    if (!hold->stream_subject || IsLease(task)) return false;
    const uint64_t subject = task.routing.subject;
    return subject != *hold->stream_subject || (subject == 0 && !task.routing.takes);
  });
}

void TaskQueue::Reserve(size_t interpreters) {
  under_holds_.resize(std::max(under_holds_.size(), interpreters));
  ready_.resize(under_holds_.size() + 1);
}

void TaskQueue::Index(Lane& lane) {
  if (lane.tasks.empty()) {
    lanes_.erase(lanes_.find(*lane.key));
  } else if (lane.batch() && lane.tasks.size() < lane.batch()->max_batch) {
    filling_[DueOf(lane)] = &lane;
  } else {
    Ready(lane.tasks.front()->routing.interpreter)[lane.tasks.front()->order] = &lane;
  }
}

void TaskQueue::Unindex(Lane& lane) {
  if (lane.tasks.empty()) return;
  const Task& first = *lane.tasks.front();
  if (!Ready(first.routing.interpreter).erase(first.order)) filling_.erase(DueOf(lane));
}

void TaskQueue::Push(const std::shared_ptr<Task>& task) {
  auto& [key, lane] = *lanes_.try_emplace(KeyOf(*task)).first;
  lane.key = &key;
  task->order = ++last_order_;
  task->lane = &lane;
  Unindex(lane);
  task->place = lane.tasks.insert(lane.tasks.end(), task);
  Index(lane);
  if (task->routing.under && !task->routing.under->takes_turns) {
    under_holds_[task->routing.interpreter][task->order] = task.get();
  }
  limited_count_ += task->routing.is_limited;
}

void TaskQueue::Remove(Task& task) {
  limited_count_ -= task.routing.is_limited;
  if (task.routing.under) under_holds_[task.routing.interpreter].erase(task.order);
  SetWaiter(task, {});
  Lane& lane = *std::exchange(task.lane, nullptr);
  Unindex(lane);
  lane.tasks.erase(task.place);
  Index(lane);
}

void TaskQueue::SetWaiter(Task& task, std::thread::id waiter) {
  if (const auto found = by_waiter_.find(task.waiter); found != by_waiter_.end()) {
    found->second.erase(task.order);
    if (found->second.empty()) by_waiter_.erase(found);
  }
  task.waiter = waiter;
  if (waiter != std::thread::id()) by_waiter_[waiter][task.order] = &task;
}

void TaskQueue::ReleaseBatches(Clock::time_point now) {
  while (!filling_.empty() && filling_.begin()->first.first <= now) {
    Ready(kAnyInterpreter)[filling_.begin()->first.second] = filling_.begin()->second;
    filling_.erase(filling_.begin());
  }
}

std::optional<Clock::time_point> TaskQueue::NextBatchTime() const {
  if (filling_.empty()) return std::nullopt;
  return filling_.begin()->first.first;
}

Tasks TaskQueue::TakeFrom(Task& first, size_t count) {
  Tasks tasks;
  const auto end = first.lane->tasks.end();
  for (auto place = first.place; place != end && tasks.size() < count; ++place) {
    tasks.push_back(*place);
  }
  for (const auto& task : tasks) Remove(*task);
  return tasks;
}

Tasks TaskQueue::Take(const Member& member, bool takes_any) {
  const Holds& holds = member.holds;
  const auto is_lease = [](const std::shared_ptr<Hold>& hold) { return !hold->stream_subject; };
  if (std::any_of(holds.begin(), holds.end(), is_lease)) return {};
  const Lane* oldest = nullptr;
  for (const int place : {member.index, kAnyInterpreter}) {
    if (place == kAnyInterpreter && !takes_any) break;
    for (const auto& [order, lane] : Ready(place)) {
      if (oldest && oldest->tasks.front()->order < order) break;
      if (MayRunBeside(*lane->tasks.front(), member)) oldest = lane;
    }
  }
  if (!oldest) return {};
  return TakeFrom(*oldest->tasks.front(), oldest->batch() ? oldest->batch()->max_batch : 1);
}

Tasks TaskQueue::TakeForHolders(const Member& member, bool takes_any) {
  const Holds& holds = member.holds;
  for (ByOrder<Task>& under = under_holds_[member.index]; !under.empty();) {
    Task& task = *under.begin()->second;
    if (!task.routing.under->has_ended) return TakeFrom(task, 1);
    under.erase(under.begin());
  }
  for (size_t at = 0; at < holds.size() && !by_waiter_.empty(); ++at) {
    const auto found = by_waiter_.find(holds[at]->holder);
    if (found == by_waiter_.end()) continue;
    for (const auto& [order, task] : found->second) {
      const int place = task->routing.interpreter;
      const bool fits = place == kAnyInterpreter ? takes_any : place == member.index;
      if (fits && !IsLease(*task)) return TakeFrom(*task, 1);
    }
  }
  return {};
}

Tasks TaskQueue::All() const {
  Tasks all;
  for (const auto& [key, lane] : lanes_)
    all.insert(all.end(), lane.tasks.begin(), lane.tasks.end());
  return all;
}

}  // namespace torch_deploy::internal
