// Decides which interpreter runs which task, and when a task or an interpreter is given up.
//
// It has no thread, no lock and no clock. Each event is a method, which changes the state and
// appends to actions(). scheduling/scheduler.h carries those out, and reports what came of them.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "interpreter/host/policy/task_queue.h"

namespace torch_deploy::internal {

struct Action {
  enum class Kind {
    // Run `member->running` as the request `member->serial`, and then call Finish().
    kRun,
    // `task` has ended with `error`. If it `is_stopping`, a kStopped follows.
    kFail,
    // Interrupt the request, or cancel the coroutine, with the serial of `task`.
    kInterrupt,
    // The code of `task`, which has failed, no longer runs.
    kStopped,
    // `member` is stuck or dead. End it when that is possible.
    kSetAside,
    // `member` has nothing left to do. End it.
    kDismiss,
    // `member` has given up its seat, and still has work. Find another for the seat.
    kRefill,
  };

  Kind kind;
  std::shared_ptr<Member> member;
  std::shared_ptr<TaskState> task = nullptr;
  std::unique_ptr<Error> error = nullptr;
  // For kSetAside and kDismiss: whether its seat then needs another member.
  bool refills = false;
};

class Policy {
 public:
  struct Settings {
    std::optional<size_t> queue_limit;
    std::optional<Clock::duration> stuck_after;
    std::optional<uint64_t> max_tasks_per_child;
    // Each result is greater than the last, and than 0.
    std::function<uint64_t()> new_serial;
    // Where an interpreter is in the user's code, or nothing. It is only for messages.
    std::function<std::string(const Member&)> stack_of;
  };

  Policy(const Members& members, Settings settings);

  // The caller clears it.
  std::vector<Action>& actions() { return actions_; }

  // Events of tasks.

  // Returns an error, and forgets the task, if the pool is closed or its queue is full.
  [[nodiscard]] std::optional<Error> Submit(const std::shared_ptr<TaskState>& task, Time now);
  // The member's request has returned. Those of its tasks that have not ended get their answers,
  // unless the answer `is_pending` on the event loop.
  void Finish(const std::shared_ptr<Member>& member, bool is_pending, Time now);
  // Returns false if the task has ended or, without `interrupt`, begun.
  bool Cancel(TaskState& task, bool interrupt, Time now);
  // A thread waits for the task, which may then run in an interpreter that the thread holds.
  void NoteWaiter(TaskState& task, ThreadId waiter, Time now);
  // A thread waits for other threads' broadcasts, which may be waiting for what it holds.
  void NoteBroadcastWaiter(ThreadId waiter, Time now);
  // The request that the member with this id runs may wait for nested calls that it has not made
  // itself.
  void NoteBlocked(uint64_t member);
  // The event loop of an interpreter with this index has the outcome of the call, or has ended the
  // cleanup, with this serial. With 0, it has work.
  void WakeLoop(int index, uint64_t serial, Time now);

  // Events of leases and streams.

  // Grants a lease at once, if an interpreter is free. Throws if the pool is closed.
  bool TryLease(const std::shared_ptr<Claim>& lease, Time now);
  void EndLease(Claim& lease, Time now);
  // With a `cleanup`, the permit stays taken until WakeLoop gets that serial.
  void EndStream(const std::shared_ptr<Permit>& permit, uint64_t cleanup, Time now);

  // Refuses new tasks. Also ends leases and streams, as the tasks that it has may wait for them.
  void Close(Time now);

  // Events of time, in policy_time.cc.

  void Tick(Time now);
  // Whether anything will be due, and when Tick should be called for that.
  bool NeedsTicks() const;
  Time NextTick() const;

  // Events of seats, in policy_seats.cc.

  // Adds seats up to `size`, and returns those that now wait for a member, lost ones too. Throws.
  std::vector<int> OpenSeats(int size);
  // Seats a member on trial. Returns false if its seat does not wait for one of its generation.
  // Throws if it has been set aside.
  bool Admit(const std::shared_ptr<Member>& member, Time now);
  // Ends its trial, unless it was compared with nobody and now has a peer. Returns whether it has.
  bool Confirm(Member& member, bool had_peers, Time now);
  // The seat gets no member. If `newcomer` is on trial there, it leaves.
  void Lose(int index, int generation, const std::string& reason, const Member* newcomer, Time now);
  // Gives every seat to one of these. Those that had them retire. Throws.
  void Reseat(const Members& members, Time now);
  // Fails its calls, and has it replaced. `what_happened` follows "Interpreter N".
  void SetAside(const std::shared_ptr<Member>& member, const std::string& what_happened, Time now);
  // The members from `size` on take only what can run nowhere else. With all seats, undoes that.
  void Narrow(int size, Time now);
  // Removes their seats and returns them, if they have no more work. Throws if the pool is closed,
  // or if idle holders have kept one of them `since` too long ago.
  std::optional<Members> TryCloseSeats(Time since, Time now);
  // Fails every call, now and from now on.
  void Break(const Error& error, Time now);

  // The state.

  int size() const { return size_; }
  int generation() const { return generation_; }
  const std::vector<Seat>& seats() const { return seats_; }
  bool IsSeated(const Member& member) const;
  // Those that have seats, and the retired ones.
  Members Present() const;
  // Those that wait, run or are suspended, without the slices of event loops.
  TaskStates UnendedTasks() const;
  size_t queue_depth() const { return queue_.limited_count(); }
  // Whether a call would not be refused for a full queue.
  bool HasRoom() const;
  bool is_closed() const { return is_closed_; }
  bool is_idle() const { return unended_count_ == 0; }
  const std::optional<Error>& breakage() const { return breakage_; }

 private:
  // Whether any call may start between the items of a stream that has reserved an interpreter.
  enum class BesideStreams { kOnlyHolders, kAnybody };

  std::optional<Error> WhyClosed() const;
  void Enqueue(const std::shared_ptr<TaskState>& task, Time now);
  void StartWhatCanRun(Time now, BesideStreams rule = BesideStreams::kAnybody,
                       int preferred = kAnyInterpreter);
  void Feed(const std::shared_ptr<Member>& member, Reach reach, BesideStreams rule, Time now);
  void Start(const std::shared_ptr<Member>& member, TaskStates tasks, Time now);
  void GrantLease(const std::shared_ptr<Member>& member, const std::shared_ptr<Claim>& lease);
  void GrantPermit(const std::shared_ptr<Member>& member, const TaskState& task);
  void Release(const std::shared_ptr<Permit>& permit);
  void Suspend(const std::shared_ptr<TaskState>& task);
  void MarkEnded(TaskState& task, Time now);
  void Abort(TaskState& task, Error error, Time now);
  void NoteIfStopped(const std::shared_ptr<TaskState>& task);
  void BeginCleanup(Member& member, uint64_t serial, Cleanup cleanup);
  void EndCleanup(Member& member, uint64_t serial, Time now);

  // In policy_time.cc.
  Error DeadlineExceeded(const TaskState& task) const;
  void NoteInterrupted(Member& member, Time now);
  void SetAsideStuck(Time now);

  // In policy_seats.cc.
  std::optional<Error> WhyUnreachable(const TaskState& task) const;
  void AbortUnreachable(Time now);
  void AbortBegun(Member& member, const Error& error, Time now);
  bool HasWork(const Member& member) const;
  void Vacate(const std::shared_ptr<Member>& member);
  void RetireIfWornOut(const std::shared_ptr<Member>& member);
  void DismissIdleRetired();

  const Settings settings_;
  std::vector<Action> actions_;

  std::vector<Seat> seats_;
  // The members beyond it are about to leave.
  int size_;
  int generation_ = 0;
  // Those that have given up their seats, and finish their calls, streams and leases.
  Members retired_;

  TaskQueue queue_;
  size_t unended_count_ = 0;
  uint64_t last_number_ = 0;
  bool is_closed_ = false;
  std::optional<Error> breakage_;

  // By deadline and number.
  std::map<std::pair<Time, uint64_t>, std::shared_ptr<TaskState>> deadlines_;
  std::deque<Time> stuck_checks_;
  Time next_deadlock_check_;

  // StartWhatCanRun's, kept for its memory.
  std::vector<std::pair<int64_t, int>> free_seats_;
};

Error LeftInResize(int index);

}  // namespace torch_deploy::internal
