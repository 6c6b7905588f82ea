#include "torch_deploy/future.h"

#include "interpreter/host/api/value_codec.h"
#include "interpreter/host/pools/leases_and_streams.h"
#include "interpreter/host/scheduling/task.h"

namespace torch_deploy {

Value Future::get() const { return internal::DecodeWithObjects(task_->Result()); }
bool Future::wait_for(Clock::duration limit) const { return task_->WaitFor(limit); }

bool Future::cancel() const {
  const bool has_cancelled = task_->Cancel();
  const bool must_wait = task_->reporting.borrows_memory && !task_->pool->IsOwnThread();
  if (must_wait) task_->WaitFor(Clock::duration::max());
  return has_cancelled;
}

void Future::then(std::function<void(const Future&)> callback) const {
  task_->OnEnd([future = *this, callback = std::move(callback)] { callback(future); });
}

std::optional<Value> Stream::next() {
  try {
    if (const auto task = state_->Next()) {
      const Value item = internal::DecodeWithObjects(task->Result());
      if (item.size() > 0) return item[0];
    }
  } catch (...) {
    close();
    throw;
  }
  state_->Close(/*has_ended=*/true);
  return std::nullopt;
}

void Stream::close() { state_->Close(); }

}  // namespace torch_deploy
