#include "interpreter/host/policy/task_queue.h"

#include <algorithm>

namespace torch_deploy::internal {
namespace {

std::pair<int64_t, uint64_t> RankOf(const Lane& lane) {
  const TaskState& first = *lane.tasks.front();
  return {-int64_t{first.needs.priority}, first.order};
}

Lane::Kind KindOf(const TaskState& task) {
  using Kind = Lane::Kind;
  if (task.needs.lease) return Kind::kLease;
  if (task.is_loop_slice) return Kind::kLoopSlice;
  if (task.member) return task.WantsPermit() ? Kind::kCoroutineStart : Kind::kCoroutineOutcome;
  return task.WantsPermit() ? Kind::kStream : Kind::kCall;
}

Lane::Key KeyOf(const TaskState& task) {
  const Needs& needs = task.needs;
  Lane::Key key{{PinOf(task), KindOf(task), needs.priority, needs.object, needs.concurrency,
                 needs.places, needs.other_objects},
                {}};
  if (needs.batch && needs.interpreter == kAnyInterpreter) {
    key.second = {needs.batch.get(), needs.batch_target};
  }
  return key;
}

bool IsLimited(const TaskState& task) {
  return task.needs.is_limited && (!task.member || task.WantsPermit());
}

template <class Groups, class Key>
void EraseFrom(Groups& groups, const Key& key, const TaskState& task) {
  const auto found = groups.find(key);
  if (found == groups.end()) return;
  found->second.erase(task.order);
  if (found->second.empty()) groups.erase(found);
}

std::pair<Time, uint64_t> DueOf(const Lane& lane) {
  const TaskState& first = *lane.tasks.front();
  return {first.submitted + lane.batch->max_wait, first.order};
}

bool IsFilling(const Lane& lane) {
  return lane.batch && lane.tasks.size() < lane.batch->max_batch &&
         lane.rows < lane.batch->max_rows.value_or(SIZE_MAX);
}

// Padding up to this length costs too little to keep calls apart.
constexpr size_t kShortLength = 16;

std::pair<size_t, uint64_t> PlaceByLength(const TaskState& task) {
  const size_t length = task.needs.batch->pad ? task.needs.size.length : 0;
  return {std::max<size_t>(length, 1), task.order};
}

// Up to this many calls, a batch's fixed cost outweighs that of its padding.
constexpr size_t kFewCalls = 8;

// The oldest call, so that none starves, and those nearest to it in length, for as long as no more
// than half of a small batch, or a quarter of a larger one, is padding.
TaskStates NextBatch(const Lane& lane) {
  const BatchOptions& options = *lane.batch;
  const auto oldest = lane.by_length.find(PlaceByLength(*lane.tasks.front()));
  const double wanted = oldest->first.first;
  auto longer = oldest;
  auto shorter = std::make_reverse_iterator(oldest);
  TaskStates batch;
  size_t rows = 0, longest = 0, unpadded = 0;
  while (batch.size() < std::min(options.max_batch, lane.tasks.size())) {
    const bool takes_longer = shorter == lane.by_length.rend() ||
                              (longer != lane.by_length.end() &&
                               longer->first.first / wanted <= wanted / shorter->first.first);
    const auto& [place, task] = takes_longer ? *longer++ : *shorter++;
    rows += task->needs.size.rows;
    longest = std::max(longest, place.first);
    unpadded += task->needs.size.rows * std::max(place.first, kShortLength);
    const size_t padded = rows * longest,
                 most_padding = padded / (batch.size() < kFewCalls ? 2 : 4);
    const bool fits = rows <= options.max_rows.value_or(rows) && padded <= unpadded + most_padding;
    if (!fits && !batch.empty()) break;
    batch.push_back(*task->place);
  }
  std::sort(batch.begin(), batch.end(), [](auto& a, auto& b) { return a->order < b->order; });
  return batch;
}

}  // namespace

void TaskQueue::Index(Lane& lane) {
  if (lane.tasks.empty()) {
    lanes_.erase(lane.place);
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

void TaskQueue::Push(std::shared_ptr<TaskState> pushed) {
  TaskState& task = *pushed;
  const auto place = lanes_.try_emplace(KeyOf(task)).first;
  Lane& lane = place->second;
  lane.place = place;
  lane.batch = place->first.second.first;
  task.order = ++last_order_;
  task.lane = &lane;
  const bool moves_lane = lane.batch || lane.tasks.empty();
  if (moves_lane) Unindex(lane);
  task.place = lane.tasks.insert(lane.tasks.end(), std::move(pushed));
  if (lane.batch) lane.by_length[PlaceByLength(task)] = &task;
  lane.rows += task.needs.size.rows;
  if (moves_lane) Index(lane);
  if (task.needs.through && task.needs.through->is_exclusive) {
    through_claims_[PinOf(task).first][task.order] = &task;
  }
  if (task.waiter) by_waiter_[task.waiter][task.order] = &task;
  limited_count_ += IsLimited(task);
}

void TaskQueue::Remove(TaskState& task) {
  limited_count_ -= IsLimited(task);
  EraseFrom(through_claims_, PinOf(task).first, task);
  EraseFrom(by_waiter_, task.waiter, task);
  Lane& lane = *std::exchange(task.lane, nullptr);
  Unindex(lane);
  if (lane.batch) lane.by_length.erase(PlaceByLength(task));
  lane.rows -= task.needs.size.rows;
  lane.tasks.erase(task.place);
  Index(lane);
}

void TaskQueue::SetWaiter(TaskState& task, ThreadId waiter) {
  if (task.lane) {
    EraseFrom(by_waiter_, task.waiter, task);
    by_waiter_[waiter][task.order] = &task;
  }
  task.waiter = waiter;
}

void TaskQueue::ReleaseBatches(Time now) {
  while (!filling_.empty() && filling_.begin()->first.first <= now) {
    Lane* lane = filling_.begin()->second;
    unpinned_[RankOf(*lane)] = lane;
    filling_.erase(filling_.begin());
  }
}

Time TaskQueue::NextBatchTime() const {
  return filling_.empty() ? Time::max() : filling_.begin()->first.first;
}

TaskStates TaskQueue::TakeOut(TaskStates tasks) {
  for (const auto& task : tasks) Remove(*task);
  return tasks;
}

TaskStates TaskQueue::Take(const Member& member, Reach reach) {
  const Lane* best = nullptr;
  const auto search = [&](const Ranked& lanes) {
    for (const auto& [rank, lane] : lanes) {
      if (best && RankOf(*best) < rank) break;
      const TaskState& first = *lane->tasks.front();
      if (IsWithin(reach, first, member) && MayStart(first, member)) best = lane;
    }
  };
  for (const Pin& pin : {Pin{&member, member.index}, Pin{nullptr, member.index}}) {
    if (const auto found = pinned_.find(pin); found != pinned_.end()) search(found->second);
  }
  if (reach >= Reach::kItsIndex && !member.lease) search(unpinned_);
  if (!best) return {};
  return TakeOut(best->batch ? NextBatch(*best) : TaskStates{best->tasks.front()});
}

TaskStates TaskQueue::TakeForHolders(const Member& member, Reach reach) {
  if (const auto found = through_claims_.find(&member); found != through_claims_.end()) {
    for (auto& tasks = found->second; !tasks.empty(); tasks.erase(tasks.begin())) {
      const TaskState& task = *tasks.begin()->second;
      if (!task.needs.through->has_ended) return TakeOut({*task.place});
    }
    through_claims_.erase(found);
  }
  TaskStates tasks = member.lease ? TakeAwaitedBy(*member.lease, member, reach) : TaskStates{};
  for (const auto& permit : member.exclusive_permits) {
    if (tasks.empty()) tasks = TakeAwaitedBy(*permit, member, reach);
  }
  return tasks;
}

TaskStates TaskQueue::TakeAwaitedBy(const Claim& claim, const Member& member, Reach reach) {
  const auto found = by_waiter_.find(claim.holder);
  if (found == by_waiter_.end()) return {};
  for (const auto& [order, task] : found->second) {
    if (IsWithin(reach, *task, member) && MayStart(*task, member, /*holder_waits=*/true)) {
      return TakeOut({*task->place});
    }
  }
  return {};
}

TaskStates TaskQueue::All() const {
  TaskStates all;
  for (const auto& [key, lane] : lanes_) {
    all.insert(all.end(), lane.tasks.begin(), lane.tasks.end());
  }
  return all;
}

}  // namespace torch_deploy::internal
