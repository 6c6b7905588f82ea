#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "interpreter/host/scheduling/task.h"

namespace torch_deploy::internal {

using Tasks = std::vector<std::shared_ptr<Task>>;
using Holds = std::vector<std::shared_ptr<Hold>>;

// The tasks that wait, and which of them an interpreter may take. Not thread-safe.
class TaskQueue {
 public:
  explicit TaskQueue(int interpreters) : pinned_(interpreters) {}

  void Push(const std::shared_ptr<Task>& task);
  void Remove(Task& task);
  // The oldest task that it may run, or a batch. Batches wait until `now` allows.
  Tasks Take(int interpreter, Clock::time_point now);
  // The same for an interpreter that is held. A holder's own task runs there if it would
  // otherwise wait for ever: it is pinned, or `all_are_held`.
  Tasks TakeHeld(int interpreter, const Holds& holds, bool all_are_held);
  // When the next batch that is not due yet will be.
  std::optional<Clock::time_point> NextBatchTime(Clock::time_point now) const;

  bool empty() const { return size_ == 0; }
  size_t limited_count() const { return limited_count_; }

 private:
  using BatchKey = std::tuple<const BatchOptions*, uint64_t, std::string, std::optional<void*>>;
  static BatchKey KeyOf(const Task& task);
  Tasks TakeFrom(Task& first, size_t count);

  Task::Lane shared_;
  std::vector<Task::Lane> pinned_;
  std::map<BatchKey, Task::Lane> batches_;
  uint64_t last_order_ = 0;
  size_t size_ = 0;
  size_t limited_count_ = 0;
};

}  // namespace torch_deploy::internal
