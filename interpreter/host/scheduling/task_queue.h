#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>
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

// Waiting tasks that can run in just the same places, oldest first. Only its first is ever looked
// at, with those nearest to it in length, so no step goes through all that wait.
struct Lane {
  // The interpreter, the subject, whether they take a hold, and whether that is a lease.
  using Placing = std::tuple<int, uint64_t, bool, bool>;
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

// The tasks that wait, and which of them an interpreter may take. Not thread-safe.
class TaskQueue {
 public:
  // Makes room for the tasks of that many interpreters.
  void Reserve(size_t interpreters);
  void Push(const std::shared_ptr<Task>& task);
  void Remove(Task& task);
  void SetWaiter(Task& task, std::thread::id waiter);
  // Batches that are not full wait until this is called with a late enough time.
  void ReleaseBatches(Clock::time_point now);
  std::optional<Clock::time_point> NextBatchTime() const;

  // The oldest task that it may run, or a batch. Unless it `takes_any`, one that is pinned there.
  Tasks Take(const Member& member, bool takes_any);
  // Likewise, but only what the holders themselves wait for.
  Tasks TakeForHolders(const Member& member, bool takes_any);
  Tasks All() const;

  bool HasTasksFor(int interpreter) { return !Ready(interpreter).empty(); }
  bool empty() const { return lanes_.empty(); }
  size_t limited_count() const { return limited_count_; }

 private:
  template <class T>
  using ByOrder = std::map<uint64_t, T*>;

  ByOrder<Lane>& Ready(int interpreter) { return ready_[interpreter - kAnyInterpreter]; }
  void Index(Lane& lane);
  void Unindex(Lane& lane);
  Tasks TakeOut(Tasks tasks);

  std::map<Lane::Key, Lane> lanes_;
  // Each lane is in one of these two, by its first task.
  std::vector<ByOrder<Lane>> ready_;
  std::map<std::pair<Clock::time_point, uint64_t>, Lane*> filling_;
  // Some tasks are in these too.
  std::vector<ByOrder<Task>> under_holds_;
  std::map<std::thread::id, ByOrder<Task>> by_waiter_;
  uint64_t last_order_ = 0;
  size_t limited_count_ = 0;
};

}  // namespace torch_deploy::internal
