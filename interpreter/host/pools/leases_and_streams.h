// Leases and streams, for both hosts. A lease takes an interpreter, and a stream a permit.
#pragma once

#include <memory>
#include <mutex>

#include "interpreter/host/pools/target.h"

namespace torch_deploy::internal {

class LeaseState {
 public:
  explicit LeaseState(std::shared_ptr<PoolCore> pool) : pool_(std::move(pool)) {}
  LeaseState(const LeaseState&) = delete;
  ~LeaseState() { End(); }

  // The lease begins when the task ends without an error.
  std::shared_ptr<Task> Acquire(int interpreter, const CallOptions& options) const;
  bool TryAcquire() const;
  void End() const;

  int index() const;
  Target Local(const Target& target) const { return target.Through(lease_, *pool_); }
  Target Named(const std::string& name) const { return Local(Target::Named(pool_, name)); }

 private:
  const std::shared_ptr<PoolCore> pool_;
  const std::shared_ptr<Claim> lease_ = std::make_shared<Claim>();
};

class StreamState {
 public:
  // Submits the call. `no_arguments` is in the format that the items should come in.
  StreamState(const Target& target, Message arguments, Message no_arguments,
              const CallOptions& options);
  StreamState(const StreamState&) = delete;
  ~StreamState() { Close(); }

  // This must have ended without an error before the first Next().
  const std::shared_ptr<Task>& opening() const { return opening_; }
  // Its result is (item,), or () at the end. Null once the stream is closed.
  std::shared_ptr<Task> Next(std::optional<Caller> caller = {});
  // Say if it `has_ended`, with its last item or an exception: then it has no cleanup left.
  // If the stream borrows memory, this waits for the cleanup.
  void Close(bool has_ended = false);

 private:
  const std::shared_ptr<PoolCore> pool_;
  const Message no_arguments_;
  const CallOptions options_;
  const uint64_t number_ = Remote::NewNumber();
  const std::shared_ptr<Permit> permit_ = std::make_shared<Permit>();
  std::shared_ptr<Task> opening_;

  std::mutex mutex_;
  std::shared_ptr<Task> latest_;  // null once closed
};

}  // namespace torch_deploy::internal
