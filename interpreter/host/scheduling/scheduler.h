#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "interpreter/host/scheduling/counters.h"
#include "interpreter/host/scheduling/member.h"
#include "interpreter/host/scheduling/task_queue.h"
#include "torch_deploy/stats.h"

namespace torch_deploy::internal {

// An index of the pool. With no member, it waits for one, unless that could not be had.
struct Seat {
  std::shared_ptr<Member> member;
  std::optional<Error> loss;
};

// Gives a pool's tasks to its interpreters, and ends each exactly once. No user code, not even a
// tensor's deleter, runs under its lock or on its timer.
class Scheduler : public std::enable_shared_from_this<Scheduler> {
 public:
  Scheduler(const Members& members, const PoolOptions& options);
  // Call this once, before anything else.
  void BelongTo(std::weak_ptr<PoolCore> pool) { pool_ = std::move(pool); }

  // Throws if the pool is closed or its queue is full.
  void Submit(const std::shared_ptr<Task>& task);
  bool HasRoom();
  // Returns false if the task has ended or, without `interrupt`, begun.
  bool Cancel(Task& task, bool interrupt);
  // This thread waits for the task, which may then take an interpreter that it holds.
  void NoteWaiter(Task& task);
  // This thread waits for other threads' broadcasts, which may be waiting for its leases.
  void LetBroadcastsIntoOwnLeases();
  bool IsRunning(const Task& task);
  // Those that wait or run.
  Tasks UnendedTasks();
  // Posts a job to an interpreter. Returns false if that may leave it waiting behind a call.
  bool Post(const Member& member, std::function<void()> job);

  // Grants a hold at once, if an interpreter is free.
  bool TryHold(const std::shared_ptr<Hold>& hold);
  void EndHold(const std::shared_ptr<Hold>& hold);

  Stats stats();
  ObjectStats StatsOf(const ObjectCounts& counts);
  // Also ends leases and streams, as the tasks that it has may be waiting for them.
  void RefuseNewTasks();
  // After that: waits until every task has ended, and a moment for those that were interrupted.
  // Then admits nobody.
  void Drain();

  // In scheduler_seats.cc.
  int size() const { return size_; }
  int generation() const { return generation_; }
  std::vector<Seat> Seats();
  Members SeatedMembers();
  // Those of them that are not on trial.
  Members Peers();
  // The retired ones too.
  Members AllMembers();
  // Adds seats up to `size`, and returns those that now wait for a member, lost ones too.
  std::vector<int> OpenSeats(int size);
  // Seats a member on trial. Returns false if its seat does not wait for one of its generation.
  bool Admit(const std::shared_ptr<Member>& member);
  // Ends its trial, unless it was compared with nobody and now has a peer. Returns whether it has.
  bool Confirm(Member& member, bool had_peers);
  // The seat gets no member. If `newcomer` is on trial there, it leaves.
  void Lose(int index, int generation, const std::string& reason, const Member* newcomer = nullptr);
  // Gives every seat to one of these. Those that had them retire. Throws.
  void Reseat(const Members& members);
  // Fails its calls, and has the pool replace it. `what_happened` follows "Interpreter N".
  void SetAside(const std::shared_ptr<Member>& member, const std::string& what_happened);
  // Waits until the members from `size` on have no more work, and returns them. Throws.
  Members CloseSeats(int size);
  // Fails every call, now and from now on.
  void Break(const Error& error);

  // In scheduler_coroutines.cc. The event loop of an interpreter with this index has the outcome of
  // the call, or has ended the cleanup, with this serial. With 0, it wants a turn.
  void WakeLoop(int index, uint64_t serial);
  // Like EndHold, but others stay out until WakeLoop gets this serial.
  void EndHoldAfterCleanup(const std::shared_ptr<Hold>& hold, uint64_t serial);

 private:
  // What is left to do for a task that has been aborted, outside the lock.
  struct Aftermath {
    std::shared_ptr<Task> task;
    Work work;
    Callbacks callbacks;
  };
  using Aftermaths = std::vector<Aftermath>;

  void Enqueue(const std::shared_ptr<Task>& task);
  // With `kRespectStreams`, paused streams keep their interpreters to themselves.
  enum StreamRule { kRespectStreams, kShareWithStreams };
  void StartWhatCanRun(StreamRule rule = kShareWithStreams, int preferred = kAnyInterpreter);
  void Feed(const std::shared_ptr<Member>& member, Reach reach, StreamRule rule);
  void Start(const std::shared_ptr<Member>& member, Tasks tasks);
  void Run(const std::shared_ptr<Member>& member, const Tasks& tasks);
  void Grant(const std::shared_ptr<Member>& member, const std::shared_ptr<Hold>& hold);
  void Release(const std::shared_ptr<Hold>& hold);
  void MarkEnded(Task& task, const std::optional<Error>& error);
  Aftermath Abort(Task& task, Error error);
  void CheckOpen() const;

  // In scheduler_seats.cc.
  std::optional<Error> WhyUnreachable(const Task& task) const;
  void AbortUnreachable(Aftermaths& aftermaths);
  Members Present() const;
  bool IsSeated(const Member& member) const;
  bool HasWork(const Member& member) const;
  void Vacate(const std::shared_ptr<Member>& member);
  void SetAside(const std::shared_ptr<Member>& member, const std::string& what_happened,
                Aftermaths& aftermaths);
  void AbortBegun(Member& member, const Error& error, Aftermaths& aftermaths);
  void RetireIfWornOut(const std::shared_ptr<Member>& member);
  void DismissIdleRetired();

  // In scheduler_coroutines.cc.
  void Suspend(const std::shared_ptr<Task>& task);
  void QueueResumption(const std::shared_ptr<Task>& task, std::shared_ptr<Hold> takes);
  void EndSuspension(Task& task, bool is_aborted);
  void BeginCleanup(Member& member, uint64_t serial, std::shared_ptr<Hold> hold);
  void EndCleanup(Member& member, uint64_t serial);

  // In scheduler_timer.cc.
  void WakeTimer();
  Clock::time_point NextTime() const;
  void RunTimer();
  void NoteInterrupted(Member& member);
  void SetAsideStuck(Clock::time_point now, Aftermaths& aftermaths);
  // Whether `blocks` holds for every interpreter that the task could run in.
  bool IsBlocked(const Task& task, const std::function<bool(const Member&)>& blocks) const;
  void RefuseCircularWait(Clock::time_point now, Aftermaths& aftermaths);
  void RefuseStalledTasks(Clock::time_point now, Aftermaths& aftermaths);
  // Throws if idle holders keep it from leaving.
  static void CheckNotStalled(const Member& member, Clock::time_point waiting_since);
  static void FinishAside(Aftermaths aftermaths);

  const std::optional<size_t> queue_limit_;
  const std::optional<Clock::duration> stuck_after_;
  const std::optional<uint64_t> max_tasks_;
  std::weak_ptr<PoolCore> pool_;
  std::atomic<int> generation_ = 0;
  // Members beyond it are about to leave, and take only what can run nowhere else.
  std::atomic<int> size_;
  std::mutex mutex_;
  std::vector<Seat> seats_;
  // Those that have given up their seats, and finish their calls, streams and leases.
  Members retired_;
  // StartWhatCanRun's, kept for its memory.
  std::vector<std::pair<int64_t, int>> free_seats_;
  TaskQueue queue_;
  Stats stats_;
  Tally latencies_{SecondsBounds()};
  size_t unended_count_ = 0;
  bool is_closed_ = false;
  bool is_drained_ = false;
  std::optional<Error> breakage_;
  std::condition_variable idle_;

  // By deadline and order.
  std::map<std::pair<Clock::time_point, uint64_t>, std::shared_ptr<Task>> deadlines_;
  std::deque<Clock::time_point> stuck_checks_;
  // When the timer wakes next. Unset until it has started.
  std::optional<Clock::time_point> timer_time_;
  std::condition_variable timer_changed_;
};

}  // namespace torch_deploy::internal
