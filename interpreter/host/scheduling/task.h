#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "interpreter/host/interpreters/guest.h"
#include "interpreter/host/policy/member.h"
#include "interpreter/host/scheduling/latch.h"
#include "interpreter/host/values/message.h"
#include "interpreter/host/values/remote.h"

namespace torch_deploy::internal {

struct ObjectCounts;
class Scheduler;
class Task;

// What a task runs. The scheduler drops it once it has run.
struct Work {
  // For a lease, nothing runs.
  Request request;
  Message arguments;
  std::shared_ptr<Remote> target;
};

// The interpreters that have all its objects. Throws if there are none.
Places PlacesOf(const Work& work);

// How a task's end is made known.
struct Reporting {
  std::shared_ptr<ObjectCounts> counts;
  // If set, it runs once the interpreter has answered in time, and before the caller wakes.
  std::function<void()> on_answer;
  // Whether an argument is memory that its owner may free as soon as the task has ended. If such a
  // task fails while it runs, it ends only once it has stopped.
  bool borrows_memory = false;
};

// Where and when a task runs, and how it ends.
struct Routing : Needs, Reporting {};

// What tasks and their scheduler need of the pool.
class TaskOwner {
 public:
  virtual Scheduler& scheduler() = 0;
  virtual bool IsOwnThread() const = 0;
  // These throw in a forked child, and on a thread that would wait for itself.
  virtual void CheckProcess() const = 0;
  virtual void CheckMayWait() const = 0;

  // On the member's thread, which has just run the task: completes the reply's outcome.
  virtual void Receive(Task& task, const std::shared_ptr<Member>& member, Reply& reply) = 0;
  // These carry out the policy's actions of the same names, each on a thread of its own.
  virtual void SetAside(const std::shared_ptr<Member>& member, bool refills) = 0;
  virtual void Dismiss(const std::shared_ptr<Member>& member, bool refills) = 0;
  virtual void Refill(const Member& old) = 0;

 protected:
  ~TaskOwner() = default;
};

ThreadId ThisThread();

// One request to an interpreter, and the promise of its outcome.
class Task : public TaskState {
 public:
  Task(std::shared_ptr<TaskOwner> pool, Work work, Routing routing);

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

  const std::shared_ptr<TaskOwner> pool;
  const Reporting reporting;
  // Whether its outcome is for one waiting thread alone, and not for a future.
  std::atomic<bool> is_direct = false;
  // The scheduler's. Once the task has begun, only its interpreter's thread uses it.
  Work work;

 private:
  friend class Scheduler;

  void NoteAwaited();

  Latch ended_;
  Outcome outcome_;
};

using Tasks = std::vector<std::shared_ptr<Task>>;

// If the wait itself ends early, cancels them.
void WaitUntilEnded(const Tasks& tasks);
// The same, and then throws the first error.
void WaitForAll(const Tasks& tasks);

}  // namespace torch_deploy::internal
