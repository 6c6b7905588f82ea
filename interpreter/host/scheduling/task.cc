#include "interpreter/host/scheduling/task.h"

#include <cstdio>

#include "interpreter/host/interpreters/process.h"
#include "interpreter/host/scheduling/pool_core.h"

namespace torch_deploy::internal {

Task::Task(std::shared_ptr<PoolCore> pool, Work work, Routing routing)
    : pool(std::move(pool)), routing(std::move(routing)), work(std::move(work)) {}

void Task::BeginWaiting() {
  // Even if it has ended: this thread's next call must be known as the holder's.
  for (const auto& hold : {routing.under, routing.takes}) {
    if (hold) hold->holder = std::this_thread::get_id();
  }
  if (WaitFor({})) return;
  pool->CheckMayWait();
  if (!routing.deadline) pool->scheduler().NoteWaiter(*this);
}

const Outcome& Task::Wait() {
  BeginWaiting();
  while (!WaitFor(std::chrono::seconds(1))) {
  }
  return *outcome_;
}

const Message& Task::Result() {
  const Outcome& outcome = Wait();
  if (outcome.error) throw PickledError(*outcome.error, outcome.result.bytes);
  return outcome.result;
}

bool Task::WaitFor(Clock::duration limit) {
  pool->CheckProcess();
  std::unique_lock lock(mutex_);
  if (outcome_) return true;
  if (MustStopWaiting()) throw Error(Error::Kind::kClosed, "The process is exiting.");
  // Far enough for any caller, and it cannot overflow.
  limit = std::min<Clock::duration>(limit, std::chrono::hours(24 * 365 * 100));
  return limit > limit.zero() && ended_.wait_for(lock, limit, [this] { return !!outcome_; });
}

bool Task::Cancel() {
  pool->CheckProcess();
  return pool->scheduler().Abort(*this, Error(Error::Kind::kCancelled, "The call was cancelled."));
}

bool Task::IsRunning() {
  pool->CheckProcess();
  return pool->scheduler().IsRunning(*this);
}

void Task::OnEnd(std::function<void()> callback) {
  pool->CheckProcess();
  {
    const std::lock_guard lock(mutex_);
    if (!outcome_) return callbacks_.push_back(std::move(callback));
  }
  callback();
}

void Task::End(Outcome outcome) {
  std::vector<std::function<void()>> callbacks;
  {
    const std::lock_guard lock(mutex_);
    outcome_ = std::move(outcome);
    callbacks.swap(callbacks_);
  }
  ended_.notify_all();
  for (const auto& callback : callbacks) {
    try {
      callback();
    } catch (const std::exception& error) {
      fprintf(stderr, "torch_deploy: a future's callback threw %s\n", error.what());
    }
  }
}

}  // namespace torch_deploy::internal
