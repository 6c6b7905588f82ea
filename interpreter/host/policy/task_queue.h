#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "interpreter/host/policy/admission.h"

namespace torch_deploy::internal {

// Waiting tasks of one priority that can run in just the same places, oldest first. Only its first
// is ever looked at, with those nearest to it in length, so no step goes through all that wait.
struct Lane {
  enum class Kind { kCall, kLease, kStream, kCoroutineStart, kCoroutineOutcome, kLoopSlice };
  // The pin, the kind, the priority, the object and its concurrency, the interpreters that have
  // their objects, and their other objects.
  using Placing = std::tuple<Pin, Kind, int, uint64_t, int, Places, std::set<uint64_t>>;
  // What the calls of one batch have in common.
  using Batching = std::pair<const BatchOptions*, decltype(Needs::batch_target)>;
  using Key = std::pair<Placing, Batching>;

  std::list<std::shared_ptr<TaskState>> tasks;
  std::map<Key, Lane>::iterator place;
  // Null unless they run in batches.
  const BatchOptions* batch = nullptr;
  // If they do: the same tasks by length and order, and the sum of their rows.
  std::map<std::pair<size_t, uint64_t>, TaskState*> by_length;
  size_t rows = 0;
};

// The tasks that wait, and which of them an interpreter takes next.
class TaskQueue {
 public:
  void Push(std::shared_ptr<TaskState> task);
  // The caller must hold the task.
  void Remove(TaskState& task);
  // Also for a task that is not in the queue now.
  void SetWaiter(TaskState& task, ThreadId waiter);
  // Batches that are not full wait until this is called with a late enough time.
  void ReleaseBatches(Time now);
  Time NextBatchTime() const;

  // The oldest task of the highest priority that it may start, or a batch.
  TaskStates Take(const Member& member, Reach reach);
  // Likewise, but only what is made through its lease or streams, or what their holders wait for.
  TaskStates TakeForHolders(const Member& member, Reach reach);
  TaskStates All() const;

  bool HasTasksFor(Pin pin) const { return pinned_.count(pin); }
  bool empty() const { return lanes_.empty(); }
  // The calls that count towards the queue's limit.
  size_t limited_count() const { return limited_count_; }

 private:
  // For each key, some tasks by their order.
  template <class Key>
  using Groups = std::map<Key, std::map<uint64_t, TaskState*>>;
  // By the negated priority, and the order.
  using Ranked = std::map<std::pair<int64_t, uint64_t>, Lane*>;

  void Index(Lane& lane);
  void Unindex(Lane& lane);
  TaskStates TakeOut(TaskStates tasks);
  TaskStates TakeAwaitedBy(const Claim& claim, const Member& member, Reach reach);

  std::map<Lane::Key, Lane> lanes_;
  // Each lane is in one of these three, by its first task.
  Ranked unpinned_;
  std::map<Pin, Ranked> pinned_;
  std::map<std::pair<Time, uint64_t>, Lane*> filling_;
  // Some tasks are in these too.
  Groups<const Member*> through_claims_;
  Groups<ThreadId> by_waiter_;
  uint64_t last_order_ = 0;
  size_t limited_count_ = 0;
};

}  // namespace torch_deploy::internal
