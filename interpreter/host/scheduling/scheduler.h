#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "interpreter/host/interpreters/interpreter.h"
#include "interpreter/host/scheduling/task_queue.h"
#include "torch_deploy/stats.h"

namespace torch_deploy::internal {

// Gives a pool's tasks to its interpreters, and ends each exactly once. No user code, not even a
// tensor's deleter, runs under its lock.
class Scheduler : public std::enable_shared_from_this<Scheduler> {
 public:
  Scheduler(const std::vector<Interpreter*>& interpreters, std::optional<size_t> queue_limit);

  // Throws if the pool is closed or its queue is full.
  void Submit(const std::shared_ptr<Task>& task);
  // Ends a task that has not ended yet, and interrupts it if it runs.
  bool Abort(Task& task, Error error);
  void NoteWaiter(Task& task);
  bool IsRunning(const Task& task);

  // Grants a hold at once, if an interpreter is free.
  bool TryHold(const std::shared_ptr<Hold>& hold);
  void EndHold(const std::shared_ptr<Hold>& hold);

  Stats stats();
  // Also ends all holds, as the tasks that it has may be waiting for them.
  void RefuseNewTasks();
  // The same, and waits for those tasks.
  void Drain();
  // Whether this thread is one of those that run the scheduler's tasks or timers.
  bool IsOwnThread() const;

 private:
  struct Slot {
    Interpreter* interpreter;
    bool is_running = false;
    Holds holds;
  };

  void StartWhatCanRun(int preferred = 0);
  void Start(int index, Tasks tasks);
  void Run(int index, uint64_t serial, const Tasks& tasks);
  void MarkEnded(Task& task, const std::optional<Error>& error);
  void CheckOpen() const;
  void WakeTimer();
  void RunTimer();

  const std::optional<size_t> queue_limit_;
  std::mutex mutex_;
  std::vector<Slot> slots_;
  TaskQueue queue_;
  Stats stats_;
  bool is_closed_ = false;
  std::condition_variable idle_;

  // By deadline and order.
  std::map<std::pair<Clock::time_point, uint64_t>, std::shared_ptr<Task>> deadlines_;
  bool has_timer_ = false;
  std::condition_variable timer_changed_;
};

}  // namespace torch_deploy::internal
