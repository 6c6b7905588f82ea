#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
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
// tensor's deleter, runs under its lock or on its timer.
class Scheduler : public std::enable_shared_from_this<Scheduler> {
 public:
  Scheduler(const std::vector<Interpreter*>& interpreters, std::optional<size_t> queue_limit);

  // Throws if the pool is closed or its queue is full.
  void Submit(const std::shared_ptr<Task>& task);
  // Returns false if the task has ended or, without `interrupt`, begun.
  bool Cancel(Task& task, bool interrupt);
  // Somebody waits for the task: `waiter`, if it may take an interpreter that this thread holds.
  void NoteWaiter(Task& task, std::thread::id waiter);
  bool IsRunning(const Task& task);
  // Those that wait or run.
  Tasks UnendedTasks();
  // Posts a job to an interpreter. Returns false if that may leave it waiting behind a call.
  bool Post(int index, std::function<void()> job);
  // Among free interpreters, a call goes to the one that keeps the fewest handles.
  void CountHandle(int index, int change) { handle_counts_[index] += change; }

  // Grants a hold at once, if an interpreter is free.
  bool TryHold(const std::shared_ptr<Hold>& hold);
  void EndHold(const std::shared_ptr<Hold>& hold);

  Stats stats();
  // Also ends all holds, as the tasks that it has may be waiting for them.
  void RefuseNewTasks();
  // After that: waits until every task has ended, and a moment for those that were interrupted.
  void Drain();
  // Whether this thread is one of those that run the scheduler's tasks.
  bool IsOwnThread() const;

 private:
  struct Slot {
    Interpreter* interpreter;
    // One task or a batch, which may have ended for its callers already.
    Tasks running;
    uint64_t serial = 0;
    Clock::time_point started;
    Holds holds;
    // When a holder last used it. Unset while one does.
    std::optional<Clock::time_point> unused_since;
  };
  // What is left to do for a task that has been aborted, outside the lock.
  struct Aftermath {
    std::shared_ptr<Task> task;
    Work work;
    Callbacks callbacks;
  };

  // With `kRespectStreams`, paused streams keep their interpreters to themselves.
  enum Manner { kRespectStreams, kShareWithStreams };
  void StartWhatCanRun(Manner manner = kShareWithStreams, int preferred = kAnyInterpreter);
  void Start(int index, Tasks tasks);
  void Run(int index, uint64_t serial, const Tasks& tasks);
  void Grant(int index, const std::shared_ptr<Hold>& hold);
  void MarkEnded(Task& task, const std::optional<Error>& error);
  Aftermath Abort(Task& task, Error error);
  void CheckOpen() const;

  // In scheduler_timer.cc.
  void WakeTimer();
  void RunTimer();
  void RefuseStalledTasks(Clock::time_point now, std::vector<Aftermath>& aftermaths);

  const std::optional<size_t> queue_limit_;
  std::vector<std::atomic<int64_t>> handle_counts_;
  std::mutex mutex_;
  std::vector<Slot> slots_;
  // StartWhatCanRun's, kept for its memory.
  std::vector<std::pair<int64_t, int>> free_slots_;
  TaskQueue queue_;
  Stats stats_;
  size_t unended_count_ = 0;
  bool is_closed_ = false;
  std::condition_variable idle_;

  // By deadline and order.
  std::map<std::pair<Clock::time_point, uint64_t>, std::shared_ptr<Task>> deadlines_;
  // When the timer wakes next. Unset until it has started.
  std::optional<Clock::time_point> timer_time_;
  std::condition_variable timer_changed_;
};

}  // namespace torch_deploy::internal
