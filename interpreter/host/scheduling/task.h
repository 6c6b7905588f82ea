#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <set>
#include <thread>
#include <vector>

#include "interpreter/host/interpreters/guest.h"
#include "interpreter/host/interpreters/message.h"
#include "interpreter/host/objects/remote.h"
#include "interpreter/host/scheduling/latch.h"
#include "torch_deploy/options.h"

namespace torch_deploy::internal {

struct Lane;
struct ObjectCounts;
class Task;

// The subject of an event loop's turns.
constexpr uint64_t kEventLoop = UINT64_MAX;

// A task's needs. The scheduler drops them once it has run.
struct Work {
  // With no operation, nothing runs: the task only takes its hold.
  Request request;
  Message arguments;
  std::shared_ptr<Remote> target;
};

// The interpreters that have all its objects. Throws if there are none.
Places PlacesOf(const Work& work);

struct Routing {
  void PinTo(std::shared_ptr<Member> only);
  bool IsOfLoop() const { return resumes || subject == kEventLoop; }

  int interpreter = kAnyInterpreter;
  // If set, no other that takes over that index will do.
  std::shared_ptr<Member> member;
  // If it is not pinned: the interpreters that have its objects.
  Places places;
  // The hold that it may run under, and one that it takes as it starts.
  std::shared_ptr<Hold> under;
  std::shared_ptr<Hold> takes;
  // The number of the object that it works on, or 0 if it only calls a function.
  uint64_t subject = 0;
  // The other objects among its arguments.
  std::set<uint64_t> other_objects;
  // How many streams and coroutines of its subject may take turns in one interpreter.
  int concurrency = 1;
  // The suspended call that it runs for.
  std::shared_ptr<Task> resumes;
  std::optional<Clock::time_point> deadline;
  int priority = 0;
  // For a client's call: the index of the interpreter that has made it, and may be waiting for it.
  std::optional<int> caller;
  // Whether it is one interpreter's part of a call_all, an update or a replicate.
  bool is_broadcast = false;
  // Tasks with the same one of these, and the same target, may run as one.
  std::shared_ptr<const BatchOptions> batch;
  // A user's call shows in the stats, and can be refused by a full queue. The runtime's cannot.
  bool is_counted = false;
  bool is_limited = false;
  std::shared_ptr<ObjectCounts> counts;
  // If set, it runs once the interpreter has answered in time, and before the caller wakes.
  std::function<void()> on_answer;
};

// One request to an interpreter, and the promise of its outcome.
class Task : public std::enable_shared_from_this<Task> {
 public:
  Task(std::shared_ptr<PoolCore> pool, Work work, Routing routing);

  // Says that this thread will wait for it, for `limit` at most.
  void BeginWaiting(Clock::duration limit = Clock::duration::max());
  // Returns whether it has ended.
  bool WaitFor(Clock::duration limit);
  // Waits for as long as it takes, and throws the task's error.
  const Message& Result();
  bool HasEnded() const { return ended_.IsSet(); }
  // Once it has ended.
  Outcome& outcome() { return outcome_; }
  // Returns false if it has ended or, without `interrupt`, begun.
  bool Cancel(bool interrupt = true);
  bool IsRunning();
  // At once, if it has ended.
  void OnEnd(std::function<void()> callback);

  // For the scheduler, once.
  [[nodiscard]] Callbacks End(Outcome outcome);

  const std::shared_ptr<PoolCore> pool;
  const Routing routing;
  // Whether its outcome is for one waiting thread alone, and not for a future.
  std::atomic<bool> is_direct = false;
  // Since when a thread or a callback has been waiting for it.
  std::atomic<Clock::time_point> awaited_since = Clock::time_point::max();

  // The rest belongs to the scheduler, under its lock.
  enum class Phase { kQueued, kRunning, kSuspended, kEnded };
  Work work;
  Phase phase = Phase::kQueued;
  uint64_t order = 0;
  Clock::time_point submitted;
  std::thread::id waiter;
  Lane* lane = nullptr;
  std::list<std::shared_ptr<Task>>::iterator place;
  // Once it has begun.
  std::shared_ptr<Member> member;
  uint64_t serial = 0;
  Clock::time_point started;
  // While it is suspended: its coroutine's hold, and the last task to resume it.
  std::shared_ptr<Hold> turn;
  std::weak_ptr<Task> resumption;
  bool AwaitsTurn() const { return turn && !turn->member; }

 private:
  void NoteAwaited();

  Latch ended_;
  Outcome outcome_;
};

inline const std::shared_ptr<Task>& CallerOf(const std::shared_ptr<Task>& task) {
  return task->routing.resumes ? task->routing.resumes : task;
}

// It says where the task is. Under the scheduler's lock.
Error DeadlineExceeded(const Task& task);
Error LeftInResize(int index);

using Tasks = std::vector<std::shared_ptr<Task>>;

// If the wait itself ends early, cancels them.
void WaitUntilEnded(const Tasks& tasks);
// The same, and then throws the first error.
void WaitForAll(const Tasks& tasks);

}  // namespace torch_deploy::internal
