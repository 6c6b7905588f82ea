// The state that the policy works on: tasks, interpreters, and the claims on those.
//
// A lease takes an interpreter. A stream or a coroutine takes one of its object's `concurrency`
// permits in an interpreter, and keeps it until its cleanup has ended.
#pragma once

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "interpreter/host/policy/needs.h"
#include "torch_deploy/error.h"

namespace torch_deploy::internal {

// The policy only carries this.
class Interpreter;
struct Lane;

// Tells the host's threads apart. 0 is none.
using ThreadId = uintptr_t;

// A lease, or what a permit has in common with one.
struct Claim {
  // Set when it is granted.
  std::shared_ptr<Member> member;
  // A lease, or an object's only permit. The calls that are made through it go first.
  bool is_exclusive = true;
  // Whether its holder has given it up. A permit is still taken then, until its cleanup has ended.
  std::atomic<bool> has_ended = false;
  // The thread that last waited on its behalf.
  std::atomic<ThreadId> holder = 0;
};

struct Permit : Claim {
  // Set when it is granted.
  uint64_t object = 0;
  bool is_for_coroutine = false;
};

struct TaskState : std::enable_shared_from_this<TaskState> {
  // A suspended task's coroutine waits on its interpreter's event loop. It stays suspended while
  // it is queued or runs again, which it does once to start the coroutine, and once to fetch the
  // outcome.
  enum class Phase { kQueued, kRunning, kSuspended, kEnded };

  explicit TaskState(Needs given) : needs(std::move(given)), permit(needs.permit) {}

  bool WantsPermit() const { return permit && !permit->member; }

  const Needs needs;
  // Since when a thread or a callback has been waiting for it.
  std::atomic<Time> awaited_since = Time::max();

  // The rest belongs to the policy.
  Phase phase = Phase::kQueued;
  // The policy makes these itself, to let an interpreter's event loop run for a moment.
  bool is_loop_slice = false;
  // Whether it has been aborted, and its code may still run.
  bool is_stopping = false;
  Time submitted;
  ThreadId waiter = 0;
  // Its stream's or its coroutine's.
  std::shared_ptr<Permit> permit;
  // Rises with each task that is submitted.
  uint64_t number = 0;
  // While it is in the queue.
  uint64_t order = 0;
  Lane* lane = nullptr;
  std::list<std::shared_ptr<TaskState>>::iterator place;
  // Once it has begun. The serial is that of its first request.
  std::shared_ptr<Member> member;
  uint64_t serial = 0;
  Time started;
};

using TaskStates = std::vector<std::shared_ptr<TaskState>>;

// A stream that has been closed, or a coroutine that has been cancelled, whose `finally` blocks
// have yet to end.
struct Cleanup {
  std::shared_ptr<Permit> permit;
  // The coroutine's call. Null for a stream.
  std::shared_ptr<TaskState> task;
  // When it began, plus the time that other calls have kept the event loop from running since.
  Time since;
};

// An interpreter in its pool.
struct Member : std::enable_shared_from_this<Member> {
  Member(Interpreter* interpreter, uint64_t id, int index, int generation)
      : interpreter(interpreter), id(id), index(index), generation(generation) {}

  // Other calls avoid an interpreter that is reserved, so that its holder need not wait.
  bool IsReserved() const { return lease || !exclusive_permits.empty(); }
  bool IsClaimed() const { return IsReserved() || !shared_permits.empty(); }
  bool HasCoroutines() const { return !suspended.empty() || !cleanups.empty(); }

  Interpreter* const interpreter;
  const uint64_t id;
  const int index;
  // Each restart starts a new generation.
  const int generation;
  // Its handles and shared permits. A call goes to the free interpreter with the fewest.
  std::atomic<int64_t> load = 0;
  std::atomic<bool> has_left = false;

  // The rest belongs to the policy.

  // One task or a batch, which may have ended for its callers already.
  TaskStates running;
  // These describe the request that runs them.
  uint64_t serial = 0;
  Time started;
  bool runs_loop = false;
  bool may_wait_for_any_call = false;
  std::optional<Time> interrupted_since;
  // By their serials.
  std::map<uint64_t, std::shared_ptr<TaskState>> suspended;
  // By the serial with which the interpreter says that one has ended.
  std::map<uint64_t, Cleanup> cleanups;

  std::shared_ptr<Claim> lease;
  std::vector<std::shared_ptr<Permit>> exclusive_permits;
  // By object.
  std::map<uint64_t, std::set<std::shared_ptr<Permit>>> shared_permits;
  // When a holder last used it. Unset while one does.
  std::optional<Time> unused_since;

  // How many have begun, for max_tasks_per_child.
  uint64_t calls = 0;
  // Until a newcomer is known to be like the others, it runs only broadcasts.
  bool is_on_trial = false;
  // Set once it has given up its seat, and only finishes what it has. It becomes `departure`.
  std::optional<Error> retirement;
  // For the calls that can run nowhere else, once it has left.
  std::optional<Error> departure;
};

using Members = std::vector<std::shared_ptr<Member>>;

// An index of the pool. With no member, it waits for one, unless that could not be had.
struct Seat {
  std::shared_ptr<Member> member;
  std::optional<Error> loss;
};

inline void Needs::PinTo(std::shared_ptr<Member> only) {
  interpreter = only->index;
  pinned = std::move(only);
}

}  // namespace torch_deploy::internal
