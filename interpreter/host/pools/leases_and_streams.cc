#include "interpreter/host/pools/leases_and_streams.h"

#include "interpreter/host/pools/pool_core.h"
#include "interpreter/host/scheduling/job.h"
#include "interpreter/host/values/tensor_copies.h"

namespace torch_deploy::internal {

std::shared_ptr<Task> LeaseState::Acquire(int interpreter, const CallOptions& options) const {
  lease_->holder = ThisThread();
  Routing routing;
  routing.interpreter = interpreter;
  routing.lease = lease_;
  routing.deadline = options.deadline;
  routing.priority = options.priority;
  return pool_->Submit({}, std::move(routing));
}

bool LeaseState::TryAcquire() const {
  pool_->CheckProcess();
  lease_->holder = ThisThread();
  return pool_->scheduler().TryLease(lease_);
}

int LeaseState::index() const { return lease_->member->index; }

void LeaseState::End() const {
  if (pool_->IsInOwnProcess()) pool_->scheduler().EndLease(*lease_);
}

StreamState::StreamState(const Target& target, Message arguments, Message no_arguments,
                         const CallOptions& options)
    : pool_(target.binding->pool), no_arguments_(std::move(no_arguments)), options_(options) {
  Routing routing = target.RoutingFor(options);
  routing.permit = permit_;
  routing.borrows_memory = HasUnowned(arguments);
  Work work = target.WorkFor("open_stream", std::move(arguments), options);
  work.request.result = number_;
  latest_ = opening_ = pool_->Submit(std::move(work), std::move(routing));
}

std::shared_ptr<Task> StreamState::Next(std::optional<Caller> caller) {
  pool_->CheckProcess();
  const std::lock_guard lock(mutex_);
  if (!latest_) return nullptr;
  Routing routing;
  routing.PinTo(permit_->member);
  routing.through = permit_;
  routing.object = opening_->needs.object;
  routing.concurrency = opening_->needs.concurrency;
  routing.deadline = options_.deadline;
  routing.priority = options_.priority;
  routing.caller = caller;
  routing.borrows_memory = opening_->reporting.borrows_memory;
  const Request request{"next_item", number_, "", 0, options_.stream};
  return latest_ = pool_->Submit({request, no_arguments_, {}}, std::move(routing));
}

void StreamState::Close(bool has_ended) {
  if (!pool_->IsInOwnProcess()) return;
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Task> latest = std::move(latest_);
  lock.unlock();
  if (!latest) return;
  latest->Cancel();
  Scheduler& scheduler = pool_->scheduler();
  const std::shared_ptr<Member> member = permit_->member;
  if (!member) return scheduler.EndStream(permit_);

  // An async generator's `finally` blocks run in later slices of the event loop.
  const Outcome& opened = opening_->outcome();
  const bool is_async = !opened.error && !opened.is_none;
  const uint64_t cleanup = is_async && !has_ended ? Interpreter::NewSerial() : 0;
  if (cleanup) scheduler.EndStream(permit_, cleanup);
  // This runs after whatever of ours still runs, and before anybody else's call.
  const auto closing = std::make_shared<Job>();
  member->interpreter->Post([member, number = number_, cleanup, pool = pool_, closing] {
    closing->Run([&] {
      if (member->has_left) return;
      member->interpreter->CallGuest("calls.streams:close", {number, cleanup});
    });
    if (closing->error && cleanup) pool->scheduler().WakeLoop(member->index, cleanup);
  });
  if (!cleanup) scheduler.EndStream(permit_);

  if (!opening_->reporting.borrows_memory || has_ended || pool_->IsOwnThread()) return;
  try {
    closing->done.WaitUntil();
    scheduler.WaitForCleanup(*member, cleanup);
  } catch (const Error&) {  // The process is on its way out.
  }
}

}  // namespace torch_deploy::internal
