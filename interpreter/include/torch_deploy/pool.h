#pragma once

#include <memory>
#include <optional>
#include <string>

#include "torch_deploy/object.h"
#include "torch_deploy/options.h"
#include "torch_deploy/stats.h"
#include "torch_deploy/value.h"

namespace torch_deploy {

namespace internal {
class LeaseState;
class PoolCore;
}  // namespace internal

// One interpreter, which runs nobody else's calls until this ends. The exception is a call that
// the lease's own thread waits for, and that could run nowhere else.
class Lease {
 public:
  Lease(Lease&&) = default;
  Lease& operator=(Lease&&) = default;

  // The interpreter's place in the pool.
  int index() const;
  // These run source text in the interpreter's __main__, which outlasts the lease.
  void exec(const std::string& source, const CallOptions& options = {}) const;
  Value eval(const std::string& source, const CallOptions& options = {}) const;
  // These give this interpreter's "package.module:name", or its replica, until the lease ends.
  Object lookup(const std::string& name) const;
  Object local(const Replicated& replicated) const;
  // Ends the lease early.
  void release() { state_.reset(); }

 private:
  friend struct internal::Access;
  explicit Lease(std::shared_ptr<internal::LeaseState> state) : state_(std::move(state)) {}
  const internal::LeaseState& state() const;

  std::shared_ptr<internal::LeaseState> state_;
};

// Interpreters, each with its own GIL and a thread that runs its calls. Safe to use from any
// thread, but not in a forked child.
class Pool {
 public:
  // Returns once all interpreters have started.
  explicit Pool(const PoolOptions& options = {});
  Pool(Pool&&) = default;
  Pool& operator=(Pool&&) = default;

  // The number of interpreters.
  int size() const;

  // Calls the factory "package.module:name" in every interpreter, and keeps the results. If it
  // fails in one, none is kept.
  Replicated replicate(const std::string& factory, const Args& args = {}, const Kwargs& kwargs = {},
                       const ReplicateOptions& options = {}) const;
  Replicated replicate(const std::string& factory, const Args& args,
                       const ReplicateOptions& options) const {
    return replicate(factory, args, {}, options);
  }
  // Refers to "package.module:name" in every interpreter. Throws if there is no such name. If no
  // interpreter is free to check that, the first call throws instead.
  Replicated lookup(const std::string& name) const;

  // These reserve any interpreter, or the one with this index. They wait until it is free, or until
  // the deadline if there is one.
  Lease acquire(const CallOptions& options = {}) const;
  Lease acquire_at(int index, const CallOptions& options = {}) const;
  // Reserves an interpreter if one is free now, and otherwise returns nothing.
  std::optional<Lease> try_acquire() const;

  // Statistics since the pool opened.
  Stats stats() const;
  // Each interpreter's Python stack, even while it is stuck. An idle interpreter's is empty.
  std::vector<std::string> stacks() const;

  // Adds or removes interpreters. New ones get a replica of every object. Those with the highest
  // indexes leave, once their calls, leases and streams have ended. If it throws, the size is
  // unchanged.
  void resize(int interpreters) const;
  // Replaces every interpreter, with no failed call. The new ones load the code as it is on disk,
  // and run the factories and the updates. Then all new calls go to them, and this returns. The old
  // ones end after their calls, leases and streams. If it throws, nothing has changed.
  void restart() const;
  // Refuses new calls, ends leases and streams, and waits for the calls already made. The
  // interpreters then end. The destructor calls this.
  void close() const;
  // Like close(), but after `timeout` it cancels the calls that are left, and returns.
  void close(Clock::duration timeout) const;

 private:
  friend struct internal::Access;
  struct Owner;
  const std::shared_ptr<internal::PoolCore>& core() const;

  std::shared_ptr<Owner> owner_;
};

}  // namespace torch_deploy
