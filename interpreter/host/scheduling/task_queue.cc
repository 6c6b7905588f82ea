#include "interpreter/host/scheduling/task_queue.h"

#include <algorithm>

namespace torch_deploy::internal {
namespace {

bool IsLease(const Task& task) { return !task.work.request.operation; }

Pin PinOf(const Task& task) { return {task.routing.member.get(), task.routing.interpreter}; }

std::pair<int64_t, uint64_t> RankOf(const Lane& lane) {
  const Task& first = *lane.tasks.front();
  return {-int64_t{first.routing.priority}, first.order};
}

bool IsWithin(Reach reach, const Task& task, const Member& member) {
  const Routing& routing = task.routing;
  if (routing.member) return routing.member.get() == &member;
  if (routing.interpreter != kAnyInterpreter) {
    const Reach needed = routing.is_broadcast ? Reach::kBroadcasts : Reach::kItsIndex;
    return routing.interpreter == member.index && reach >= needed;
  }
  const Reach needed = routing.places.empty() ? Reach::kAny : Reach::kItsObjects;
  return reach >= needed && Includes(routing.places, member.index);
}

// Whether it would enter a replica that a paused stream has to itself.
bool WouldEnterStream(const Task& task, const Member& member) {
  return std::any_of(member.holds.begin(), member.holds.end(), [&](const auto& hold) {
    const uint64_t held = hold->stream_subject.value_or(0);
    return held != 0 && (held == task.routing.subject || task.routing.other_objects.count(held));
  });
}

Lane::Key KeyOf(const Task& task) {
  const Routing& routing = task.routing;
  const Request& request = task.work.request;
  Lane::Key key{{PinOf(task), routing.subject, !!routing.takes, IsLease(task), routing.priority,
                 routing.places, routing.other_objects},
                {}};
  if (routing.batch && routing.interpreter == kAnyInterpreter) {
    key.second = {routing.batch.get(), request.target, request.path, request.stream};
  }
  return key;
}

std::pair<Clock::time_point, uint64_t> DueOf(const Lane& lane) {
  const Task& first = *lane.tasks.front();
  return {first.submitted + lane.batch()->max_wait, first.order};
}

bool IsFilling(const Lane& lane) {
  const BatchOptions* batch = lane.batch();
  return batch && lane.tasks.size() < batch->max_batch &&
         lane.rows < batch->max_rows.value_or(SIZE_MAX);
}

size_t RowsOf(const Task& task) { return task.work.arguments.size.rows; }

// Padding up to this length costs too little to keep calls apart.
constexpr size_t kShortLength = 16;

std::pair<size_t, uint64_t> PlaceByLength(const Task& task) {
  const size_t length = task.routing.batch->pad ? task.work.arguments.size.length : 0;
  return {std::max<size_t>(length, 1), task.order};
}

// The oldest call, so that none starves, and those nearest to it in length, for as long as no more
// than half of the batch is padding.
Tasks NextBatch(const Lane& lane) {
  const BatchOptions& options = *lane.batch();
  const auto oldest = lane.by_length.find(PlaceByLength(*lane.tasks.front()));
  const double wanted = oldest->first.first;
  auto longer = oldest;
  auto shorter = std::make_reverse_iterator(oldest);
  Tasks batch;
  size_t rows = 0, longest = 0, unpadded = 0;
  while (batch.size() < std::min(options.max_batch, lane.tasks.size())) {
    const bool takes_longer = shorter == lane.by_length.rend() ||
                              (longer != lane.by_length.end() &&
                               longer->first.first / wanted <= wanted / shorter->first.first);
    const auto& [place, task] = takes_longer ? *longer++ : *shorter++;
    rows += RowsOf(*task);
    longest = std::max(longest, place.first);
    unpadded += RowsOf(*task) * std::max(place.first, kShortLength);
    const bool fits = rows <= options.max_rows.value_or(rows) && rows * longest <= 2 * unpadded;
    if (!fits && !batch.empty()) break;
    batch.push_back(*task->place);
  }
  std::sort(batch.begin(), batch.end(), [](auto& a, auto& b) { return a->order < b->order; });
  return batch;
}

}  // namespace

bool MayRunBeside(const Task& task, const Member& member) {
  if (IsLease(task) && (!member.turns.empty() || !member.suspended.empty())) return false;
  if (const auto turns = member.turns.find(task.routing.subject); turns != member.turns.end()) {
    const int count = turns->second.size();
    if (task.routing.takes && count >= task.routing.concurrency) return false;
  }
  if (WouldEnterStream(task, member)) return false;
  const Holds& holds = member.holds;
  return std::all_of(holds.begin(), holds.end(), [&](const std::shared_ptr<Hold>& hold) {
    if (!hold->stream_subject || IsLease(task)) return false;
    return *hold->stream_subject != 0 || task.routing.subject != 0 || !task.routing.takes;
  });
}

void TaskQueue::Index(Lane& lane) {
  if (lane.tasks.empty()) {
    lanes_.erase(lanes_.find(*lane.key));
  } else if (IsFilling(lane)) {
    filling_[DueOf(lane)] = &lane;
  } else {
    const Pin pin = PinOf(*lane.tasks.front());
    (pin.second == kAnyInterpreter ? unpinned_ : pinned_[pin])[RankOf(lane)] = &lane;
  }
}

void TaskQueue::Unindex(Lane& lane) {
  if (lane.tasks.empty()) return;
  if (const auto found = pinned_.find(PinOf(*lane.tasks.front())); found != pinned_.end()) {
    found->second.erase(RankOf(lane));
    if (found->second.empty()) pinned_.erase(found);
  } else if (!unpinned_.erase(RankOf(lane))) {
    filling_.erase(DueOf(lane));
  }
}

void TaskQueue::Push(const std::shared_ptr<Task>& task) {
  auto& [key, lane] = *lanes_.try_emplace(KeyOf(*task)).first;
  lane.key = &key;
  task->order = ++last_order_;
  task->lane = &lane;
  Unindex(lane);
  task->place = lane.tasks.insert(lane.tasks.end(), task);
  if (lane.batch()) lane.by_length[PlaceByLength(*task)] = task.get();
  lane.rows += RowsOf(*task);
  Index(lane);
  if (task->routing.under && !task->routing.under->takes_turns) {
    under_holds_[task->routing.member.get()][task->order] = task.get();
  }
  limited_count_ += task->routing.is_limited;
}

void TaskQueue::Remove(Task& task) {
  limited_count_ -= task.routing.is_limited;
  if (const auto found = under_holds_.find(PinOf(task).first); found != under_holds_.end()) {
    found->second.erase(task.order);
    if (found->second.empty()) under_holds_.erase(found);
  }
  SetWaiter(task, {});
  Lane& lane = *std::exchange(task.lane, nullptr);
  Unindex(lane);
  if (lane.batch()) lane.by_length.erase(PlaceByLength(task));
  lane.rows -= RowsOf(task);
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
    Lane* lane = filling_.begin()->second;
    unpinned_[RankOf(*lane)] = lane;
    filling_.erase(filling_.begin());
  }
}

std::optional<Clock::time_point> TaskQueue::NextBatchTime() const {
  if (filling_.empty()) return std::nullopt;
  return filling_.begin()->first.first;
}

Tasks TaskQueue::TakeOut(Tasks tasks) {
  for (const auto& task : tasks) Remove(*task);
  return tasks;
}

Tasks TaskQueue::Take(const Member& member, Reach reach) {
  if (member.IsLeased()) return {};
  const Lane* best = nullptr;
  const auto search = [&](const Ranked& lanes) {
    for (const auto& [rank, lane] : lanes) {
      if (best && RankOf(*best) < rank) break;
      const Task& first = *lane->tasks.front();
      if (IsWithin(reach, first, member) && MayRunBeside(first, member)) best = lane;
    }
  };
  for (const Pin& pin : {Pin{&member, member.index}, Pin{nullptr, member.index}}) {
    if (const auto found = pinned_.find(pin); found != pinned_.end()) search(found->second);
  }
  if (reach >= Reach::kItsObjects) search(unpinned_);
  if (!best) return {};
  return TakeOut(best->batch() ? NextBatch(*best) : Tasks{best->tasks.front()});
}

Tasks TaskQueue::TakeForHolders(const Member& member, Reach reach) {
  if (const auto found = under_holds_.find(&member); found != under_holds_.end()) {
    for (ByOrder<Task>& under = found->second; !under.empty(); under.erase(under.begin())) {
      Task& task = *under.begin()->second;
      if (!task.routing.under->has_ended) return TakeOut({*task.place});
    }
    under_holds_.erase(found);
  }
  for (const auto& hold : member.holds) {
    const auto found = by_waiter_.find(hold->holder);
    if (found == by_waiter_.end()) continue;
    for (const auto& [order, task] : found->second) {
      // A thread may work for several users, so it is no proof that the call is the stream's own.
      if (IsWithin(reach, *task, member) && !IsLease(*task) && !WouldEnterStream(*task, member)) {
        return TakeOut({*task->place});
      }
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
