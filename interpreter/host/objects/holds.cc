#include "interpreter/host/objects/holds.h"

#include "interpreter/host/scheduling/pool_core.h"

namespace torch_deploy::internal {

std::shared_ptr<Task> LeaseState::Acquire(int interpreter, const CallOptions& options) const {
  hold_->holder = std::this_thread::get_id();
  Work nothing;
  nothing.request.operation = nullptr;
  Routing routing;
  routing.interpreter = interpreter;
  routing.takes = hold_;
  routing.deadline = options.deadline;
  routing.priority = options.priority;
  return pool_->Submit(std::move(nothing), std::move(routing));
}

bool LeaseState::TryAcquire() const {
  pool_->CheckProcess();
  hold_->holder = std::this_thread::get_id();
  return pool_->scheduler().TryHold(hold_);
}

int LeaseState::index() const { return hold_->member->index; }

void LeaseState::End() const {
  if (pool_->IsInOwnProcess()) pool_->scheduler().EndHold(hold_);
}

StreamState::StreamState(const Target& target, Message arguments, Message no_arguments,
                         const CallOptions& options)
    : pool_(target.binding->pool), no_arguments_(std::move(no_arguments)), options_(options) {
  Work work = target.WorkFor("open_stream", std::move(arguments), options);
  work.request.result = number_;
  Routing routing = target.RoutingFor(options);
  routing.takes = hold_;
  latest_ = opening_ = pool_->Submit(std::move(work), std::move(routing));
}

std::shared_ptr<Task> StreamState::Next() {
  pool_->CheckProcess();
  const std::lock_guard lock(mutex_);
  if (!latest_) return nullptr;
  Routing routing;
  routing.PinTo(hold_->member);
  routing.under = hold_;
  routing.subject = opening_->routing.subject;
  routing.concurrency = opening_->routing.concurrency;
  routing.deadline = options_.deadline;
  routing.priority = options_.priority;
  routing.caller = opening_->routing.caller;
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
  const std::shared_ptr<Member> member = hold_->member;
  if (!member) return pool_->scheduler().EndHold(hold_);

  // An async generator's `finally` blocks run in later turns of the event loop.
  const Outcome& opened = opening_->outcome();
  const bool is_async = !opened.error && !opened.is_none;
  const uint64_t serial = is_async && !has_ended ? member->interpreter->NewSerial() : 0;
  if (serial) pool_->scheduler().EndHoldAfterCleanup(hold_, serial);
  // This runs after whatever of ours still runs, and before anybody else's call.
  member->interpreter->Post([member, number = number_, serial, pool = pool_] {
    try {
      if (!member->has_left)
        member->interpreter->CallGuest("calls.streams:close", {number, serial});
    } catch (const Error&) {
      if (serial) pool->scheduler().WakeLoop(member->index, serial);
    }
  });
  pool_->scheduler().EndHold(hold_);
}

}  // namespace torch_deploy::internal
