#include "interpreter/host/pools/target.h"

#include "interpreter/host/pools/batches.h"
#include "interpreter/host/pools/pool_core.h"
#include "interpreter/host/values/require.h"
#include "interpreter/host/values/tensor_copies.h"

namespace torch_deploy::internal {

Binding::Binding(std::shared_ptr<Remote> remote, std::shared_ptr<const Recipe> recipe)
    : pool(remote->pool),
      counts(remote->member ? nullptr : std::make_shared<ObjectCounts>()),
      remote_(std::move(remote)),
      recipe_(std::move(recipe)) {}

std::unique_lock<std::mutex> Binding::LockOpen() const {
  pool->CheckProcess();
  std::unique_lock lock(mutex_);
  if (!remote_) throw Error(Error::Kind::kClosed, "The object is closed.");
  return lock;
}

std::shared_ptr<Remote> Binding::Current() const {
  const auto lock = LockOpen();
  return remote_;
}

std::shared_ptr<const Recipe> Binding::CurrentRecipe() const {
  const auto lock = LockOpen();
  return recipe_;
}

std::shared_ptr<Remote> Binding::CurrentIfOpen() const {
  const std::lock_guard lock(mutex_);
  return remote_;
}

bool Binding::Replace(std::shared_ptr<Remote> remote, std::shared_ptr<const Recipe> recipe) {
  const std::lock_guard lock(mutex_);
  if (!remote_) return false;
  remote_.swap(remote);
  recipe_.swap(recipe);
  return true;
}

Target::Target(std::shared_ptr<Remote> remote, std::string path)
    : binding(std::make_shared<Binding>(std::move(remote))), path(std::move(path)) {}

Target Target::Named(const std::shared_ptr<PoolCore>& pool, const std::string& name) {
  const auto modules = pool->NewRemote(0);
  pool->names().NoteUse(name, modules);
  return Target(modules, name);
}

Target Target::Attribute(const std::string& name) const {
  Target attribute = *this;
  attribute.path += "." + name;
  return attribute;
}

Target Target::Batched(const BatchOptions& options) const {
  Target batched = *this;
  batched.batch_settings = std::make_shared<const Message>(EncodeBatchSettings(options));
  batched.batch = std::make_shared<const BatchOptions>(options);
  return batched;
}

Target Target::Through(const std::shared_ptr<Claim>& given, const PoolCore& pool) const {
  if (binding->pool.get() != &pool) {
    throw Error(Error::Kind::kInvalidArgument, "The object belongs to another pool.");
  }
  Target leased = *this;
  leased.lease = given;
  return leased;
}

Work Target::WorkFor(const char* operation, Message arguments, const CallOptions& options) const {
  Require(options.stream != reinterpret_cast<void*>(2),
          "cudaStreamPerThread cannot be used, because the call runs on another thread. Pass a "
          "stream that you have created.");
  std::shared_ptr<Remote> remote = binding->Current();
  return {{operation, remote->number, path, 0, options.stream}, std::move(arguments), remote};
}

Routing Target::RoutingFor(const CallOptions& options) const {
  if (lease && lease->has_ended) throw Error(Error::Kind::kClosed, "The lease has ended.");
  Routing routing;
  if (lease) routing.PinTo(lease->member);
  routing.through = lease;
  routing.deadline = options.deadline;
  routing.priority = options.priority;
  routing.caller = caller;
  routing.is_counted = true;
  routing.is_limited = !lease;
  routing.counts = binding->counts;
  return routing;
}

std::shared_ptr<Task> Target::Call(Message arguments, const CallOptions& options) const {
  Routing routing = RoutingFor(options);
  routing.batch = batch;
  if (options.deadline) routing.on_answer = CopyUnowned(arguments);
  routing.borrows_memory = HasUnowned(arguments);
  Work work = WorkFor(batch ? "batch" : "call", std::move(arguments), options);
  work.request.settings = batch_settings;
  return binding->pool->Submit(std::move(work), std::move(routing));
}

std::shared_ptr<Task> Target::Get(Message no_arguments, const CallOptions& options) const {
  return binding->pool->Submit(WorkFor("get", std::move(no_arguments), options),
                               RoutingFor(options));
}

ObjectStats Target::stats() const {
  binding->pool->CheckProcess();
  return binding->pool->scheduler().StatsOf(*binding->counts);
}

std::shared_ptr<Task> Target::Control(Message arguments) const {
  Routing routing = RoutingFor({});
  routing.is_counted = routing.is_limited = false;
  return binding->pool->Submit(WorkFor("control", std::move(arguments)), std::move(routing));
}

}  // namespace torch_deploy::internal
