#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "interpreter/host/scheduling/member.h"
#include "interpreter/host/scheduling/task.h"

namespace torch_deploy::internal {

// A lease keeps all others out. A paused stream keeps them from its own object, and that of a
// function keeps out the streams of functions. Those that take turns keep out only leases, and
// more of their own kind than their object's concurrency.
bool MayRunBeside(const Task& task, const Member& member);

// What a task is pinned to: a member, or else an index, which may be kAnyInterpreter.
using Pin = std::pair<const Member*, int>;

// Waiting tasks of one priority that can run in just the same places, oldest first. Only its first
// is ever looked at, with those nearest to it in length, so no step goes through all that wait.
struct Lane {
  // The pin, the subject, whether they take a hold, whether that is a lease, the priority, the
  // interpreters that have their objects, and their other objects.
  using Placing = std::tuple<Pin, uint64_t, bool, bool, int, Places, std::set<uint64_t>>;
  // What the calls of one batch have in common.
  using Batching = std::tuple<const BatchOptions*, uint64_t, std::string, std::optional<void*>>;
  using Key = std::pair<Placing, Batching>;

  std::list<std::shared_ptr<Task>> tasks;
  const Key* key;
  // If they run in batches: the same tasks by length and order, and the sum of their rows.
  std::map<std::pair<size_t, uint64_t>, Task*> by_length;
  size_t rows = 0;
  // Null unless they run in batches.
  const BatchOptions* batch() const { return std::get<0>(key->second); }
};

// Which tasks an interpreter may take, beside those that are pinned to the member itself. Each
// includes the ones before it.
enum class Reach {
  kNothingElse,
  kBroadcasts,
  kItsIndex,
  // Those for objects that only some interpreters have.
  kItsObjects,
  kAny,
};

// The tasks that wait, and which of them an interpreter may take. Not thread-safe.
class TaskQueue {
 public:
  void Push(const std::shared_ptr<Task>& task);
  void Remove(Task& task);
  void SetWaiter(Task& task, std::thread::id waiter);
  // Batches that are not full wait until this is called with a late enough time.
  void ReleaseBatches(Clock::time_point now);
  std::optional<Clock::time_point> NextBatchTime() const;

  // The oldest task of the highest priority that it may run, or a batch.
  Tasks Take(const Member& member, Reach reach);
  // Likewise, but only what the holders themselves wait for.
  Tasks TakeForHolders(const Member& member, Reach reach);
  Tasks All() const;

  bool HasTasksFor(Pin pin) const { return pinned_.count(pin); }
  bool empty() const { return lanes_.empty(); }
  size_t limited_count() const { return limited_count_; }

 private:
  template <class T>
  using ByOrder = std::map<uint64_t, T*>;

  // By the negated priority, and the order.
  using Ranked = std::map<std::pair<int64_t, uint64_t>, Lane*>;

  void Index(Lane& lane);
  void Unindex(Lane& lane);
  Tasks TakeOut(Tasks tasks);

  std::map<Lane::Key, Lane> lanes_;
  // Each lane is in one of these three, by its first task.
  Ranked unpinned_;
  std::map<Pin, Ranked> pinned_;
  std::map<std::pair<Clock::time_point, uint64_t>, Lane*> filling_;
  // Some tasks are in these too.
  std::map<const Member*, ByOrder<Task>> under_holds_;
  std::map<std::thread::id, ByOrder<Task>> by_waiter_;
  uint64_t last_order_ = 0;
  size_t limited_count_ = 0;
};

}  // namespace torch_deploy::internal
