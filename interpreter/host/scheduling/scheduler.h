// Runs the policy on real threads and a real clock. Every decision is the policy's.
//
//   callers' threads       Submit, Cancel, ...  ─┐                ┌─ posts Run to an interpreter
//   interpreters' threads  Run, WakeLoop        ─┼─ lock, event, ─┼─ ends a task, and wakes waiters
//   the timer's thread     RunTimer             ─┘    actions     └─ has the pool end or replace
//   one
//
// No user code, not even a tensor's deleter, runs under the lock or on the timer.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "interpreter/host/interpreters/interpreter.h"
#include "interpreter/host/policy/policy.h"
#include "interpreter/host/scheduling/counters.h"
#include "interpreter/host/scheduling/task.h"
#include "torch_deploy/stats.h"

namespace torch_deploy::internal {

class Scheduler : public std::enable_shared_from_this<Scheduler> {
 public:
  Scheduler(const Members& members, const PoolOptions& options);
  // Call this once, before anything else.
  void BelongTo(std::weak_ptr<TaskOwner> pool) { pool_ = std::move(pool); }

  // These are the policy's events of the same names.
  // Throws if the pool is closed or its queue is full.
  void Submit(const std::shared_ptr<Task>& task);
  bool Cancel(Task& task, bool interrupt);
  void NoteWaiter(Task& task);
  void NoteBroadcastWaiter();
  void NoteBlocked(uint64_t member);
  void WakeLoop(int index, uint64_t serial);
  bool TryLease(const std::shared_ptr<Claim>& lease);
  void EndLease(Claim& lease);
  void EndStream(const std::shared_ptr<Permit>& permit, uint64_t cleanup = 0);
  void Close();
  std::vector<int> OpenSeats(int size);
  bool Admit(const std::shared_ptr<Member>& member);
  bool Confirm(Member& member, bool had_peers);
  void Lose(int index, int generation, const std::string& reason, const Member* newcomer = nullptr);
  void Reseat(const Members& members);
  void SetAside(const std::shared_ptr<Member>& member, const std::string& what_happened);
  void Break(const Error& error);

  // Waits until the members from `size` on have no more work, and returns them. Throws.
  Members CloseSeats(int size);
  // Waits until the cleanup with this serial has ended. Throws.
  void WaitForCleanup(const Member& member, uint64_t serial);
  // After Close: waits until every task has ended, and a moment for those that were interrupted.
  void Drain();
  // Posts a job to an interpreter. Returns false if that may leave it waiting behind a call.
  bool Post(const Member& member, std::function<void()> job);

  int size() const { return size_; }
  int generation() const { return generation_; }
  bool HasRoom();
  bool IsRunning(const Task& task);
  Tasks UnendedTasks();
  std::vector<Seat> Seats();
  Members SeatedMembers();
  // Those of them that are not on trial.
  Members Peers();
  // The retired ones too.
  Members AllMembers();
  Stats stats();
  ObjectStats StatsOf(const ObjectCounts& counts);

 private:
  using Lock = std::unique_lock<std::mutex>;
  // What is left to do for a task that has failed, outside the lock.
  struct DeferredCleanup {
    std::shared_ptr<TaskState> task;
    Work work;
    Callbacks callbacks;
  };
  enum class CleanupThread { kThisOne, kNewOnes };

  // Calls `event` with the time, under the lock, and carries out the actions. Returns its result.
  template <class Event>
  auto Handle(const Event& event, CleanupThread thread = CleanupThread::kNewOnes);
  // Carries out the policy's actions, and unlocks.
  void Act(Lock& lock, Time now, CleanupThread thread);
  void Carry(Action& action, Time now, std::vector<DeferredCleanup>& cleanups);
  void Run(const std::shared_ptr<Member>& member);
  std::vector<Reply> Dispatch(Member& member, const TaskStates& tasks);
  void Count(const Task& task, const std::optional<Error>& error, Time now);
  void WakeTimer();
  void RunTimer();
  // Throws what CheckWait() does.
  static void Pause();

  std::weak_ptr<TaskOwner> pool_;
  const bool has_queue_limit_;
  // Copies of the policy's, which need no lock.
  std::atomic<int> size_;
  std::atomic<int> generation_ = 0;

  std::mutex mutex_;
  Policy policy_;
  Stats stats_;
  Tally latencies_{SecondsBounds()};
  // Notified of every event, once the pool has closed.
  std::condition_variable changed_;
  // When the timer wakes next. Unset until it has started.
  std::optional<Time> timer_time_;
  std::condition_variable timer_changed_;
};

}  // namespace torch_deploy::internal
