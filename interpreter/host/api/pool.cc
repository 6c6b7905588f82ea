#include "torch_deploy/pool.h"

#include "interpreter/host/api/value_codec.h"
#include "interpreter/host/pools/leases_and_streams.h"
#include "interpreter/host/pools/pool_core.h"
#include "interpreter/host/pools/replication.h"
#include "interpreter/host/values/access.h"
#include "interpreter/host/values/require.h"

namespace torch_deploy {
namespace {

using internal::Access;
using internal::LeaseState;
using internal::PoolCore;
using internal::Target;

template <class Public>
Public Wrap(Target target) {
  return Access::Make<Public>(std::make_shared<const Target>(std::move(target)));
}

Lease Acquire(const std::shared_ptr<PoolCore>& pool, int index, const CallOptions& options) {
  auto state = std::make_shared<LeaseState>(pool);
  state->Acquire(index, options)->Result();
  return Access::Make<Lease>(std::move(state));
}

}  // namespace

const LeaseState& Lease::state() const {
  if (!state_) throw Error(Error::Kind::kClosed, "The lease has ended.");
  return *state_;
}

int Lease::index() const { return state().index(); }

void Lease::exec(const std::string& source, const CallOptions& options) const {
  Wrap<Object>(state().Named("_torch_deploy_guest.boot.session:execute"))(source, options);
}

Value Lease::eval(const std::string& source, const CallOptions& options) const {
  return Wrap<Object>(state().Named("_torch_deploy_guest.boot.session:evaluate"))(source, options);
}

Object Lease::lookup(const std::string& name) const {
  Target named = state().Named(name);
  internal::CheckName(named);
  return Wrap<Object>(std::move(named));
}

Object Lease::local(const Replicated& replicated) const {
  return Wrap<Object>(state().Local(Access::TargetOf(replicated)));
}

struct Pool::Owner {
  ~Owner() { core->Close(); }
  std::shared_ptr<PoolCore> core;
};

Pool::Pool(const PoolOptions& options) : owner_(new Owner{PoolCore::Open(options)}) {}

const std::shared_ptr<PoolCore>& Pool::core() const {
  if (!owner_) throw Error(Error::Kind::kClosed, "The pool has been moved from.");
  return owner_->core;
}

int Pool::size() const { return core()->size(); }

Replicated Pool::replicate(const std::string& factory, const Args& args, const Kwargs& kwargs,
                           const ReplicateOptions& options) const {
  internal::Require(!factory.empty(), "The factory needs a name: 'package.module:name'.");
  return Wrap<Replicated>(internal::Replicate(
      core(), {factory, internal::EncodeWithObjects(args, kwargs), options, kwargs}));
}

Replicated Pool::lookup(const std::string& name) const {
  Target named = Target::Named(core(), name);
  internal::CheckName(named);
  return Wrap<Replicated>(std::move(named));
}

Lease Pool::acquire(const CallOptions& options) const {
  return Acquire(core(), internal::kAnyInterpreter, options);
}

Lease Pool::acquire_at(int index, const CallOptions& options) const {
  core()->CheckIndex(index);
  return Acquire(core(), index, options);
}

std::optional<Lease> Pool::try_acquire() const {
  auto state = std::make_shared<LeaseState>(core());
  if (!state->TryAcquire()) return std::nullopt;
  return Access::Make<Lease>(std::move(state));
}

Stats Pool::stats() const { return core()->stats(); }

std::vector<std::string> Pool::stacks() const { return core()->Stacks(); }

void Pool::resize(int interpreters) const { core()->Resize(interpreters); }

void Pool::restart() const { core()->Restart(); }

void Pool::close(Clock::duration timeout) const { core()->CloseWithin(timeout); }

void Pool::close() const { core()->Close(); }

}  // namespace torch_deploy
