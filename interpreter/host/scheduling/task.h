#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "interpreter/host/interpreters/guest.h"
#include "interpreter/host/interpreters/message.h"
#include "interpreter/host/objects/remote.h"
#include "torch_deploy/options.h"

namespace torch_deploy::internal {

// A task's needs. The scheduler drops them once it has run.
struct Work {
  // With no operation, nothing runs: the task only takes its hold.
  Request request;
  Message arguments;
  std::shared_ptr<Remote> target;
};

struct Routing {
  int interpreter = kAnyInterpreter;
  // The hold that it may run under, and one that it takes as it starts.
  std::shared_ptr<Hold> under;
  std::shared_ptr<Hold> takes;
  std::optional<Clock::time_point> deadline;
  // Tasks with the same one of these, and the same target, may run as one.
  std::shared_ptr<const BatchOptions> batch;
  // A user's call shows in the stats, and can be refused by a full queue. The runtime's cannot.
  bool is_counted = false;
  bool is_limited = false;
};

// One request to an interpreter, and the promise of its outcome.
class Task : public std::enable_shared_from_this<Task> {
 public:
  Task(std::shared_ptr<PoolCore> pool, Work work, Routing routing);

  // Waits for as long as it takes.
  const Outcome& Wait();
  // The same, but throws the task's error.
  const Message& Result();
  bool WaitFor(Clock::duration limit);
  // Says that this thread will wait with no limit, for callers that do so through WaitFor.
  void BeginWaiting();
  bool Cancel();
  bool IsRunning();
  // At once, if it has ended.
  void OnEnd(std::function<void()> callback);

  // For the scheduler, once.
  void End(Outcome outcome);

  const std::shared_ptr<PoolCore> pool;
  const Routing routing;

  // The rest belongs to the scheduler, under its lock.
  enum class Phase { kQueued, kRunning, kEnded };
  using Lane = std::list<std::shared_ptr<Task>>;
  Work work;
  Phase phase = Phase::kQueued;
  uint64_t order = 0;
  Clock::time_point submitted;
  std::thread::id waiter;
  Lane* lane = nullptr;
  Lane::iterator place;
  int interpreter = kAnyInterpreter;
  // 0 in a batch, which one caller may not interrupt.
  uint64_t interruptible_serial = 0;

 private:
  std::mutex mutex_;
  std::condition_variable ended_;
  std::optional<Outcome> outcome_;
  std::vector<std::function<void()>> callbacks_;
};

}  // namespace torch_deploy::internal
