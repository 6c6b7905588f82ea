#include "interpreter/host/objects/target.h"

#include "interpreter/host/api/require.h"
#include "interpreter/host/objects/batches.h"
#include "interpreter/host/scheduling/pool_core.h"

namespace torch_deploy::internal {
namespace {

Tasks RunEverywhere(PoolCore& pool, Work work, Routing routing, bool is_initializer) {
  pool.CheckProcess();
  pool.CheckMayWait();
  work.request.shares_arguments = true;
  routing.is_limited = false;
  std::map<int, std::shared_ptr<Task>> by_index;
  bool has_effect = is_initializer;
  const auto run = [&](const std::vector<int>& indexes) {
    Tasks tasks;
    for (const int index : indexes) {
      routing.interpreter = index;
      tasks.emplace_back(pool.Submit(work, routing))->is_direct = true;
    }
    tasks = WaitForPresent(std::move(tasks));
    for (const auto& task : tasks) {
      has_effect |= task->outcome().has_effect;
      by_index[task->routing.interpreter] = task;
    }
    return tasks;
  };
  pool.history().Spread(run, [&] {
    if (has_effect) pool.history().Keep(work, is_initializer);
  });
  if (by_index.empty()) throw Error(Error::Kind::kInterpreterLost, pool.stats().failure);
  Tasks tasks;
  for (const auto& [index, task] : by_index) tasks.push_back(task);
  return tasks;
}

}  // namespace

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
  return Target(std::make_shared<Remote>(pool, 0), name);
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

Target Target::Under(const std::shared_ptr<Hold>& hold, const PoolCore& pool) const {
  if (binding->pool.get() != &pool) {
    throw Error(Error::Kind::kInvalidArgument, "The object belongs to another pool.");
  }
  Target leased = *this;
  leased.lease = hold;
  return leased;
}

Work Target::WorkFor(const char* operation, Message arguments, const CallOptions& options) const {
  Require(options.stream != reinterpret_cast<void*>(2),
          "cudaStreamPerThread would be the interpreter's thread's. Name a stream of your own.");
  std::shared_ptr<Remote> remote = binding->Current();
  return {{operation, remote->number, path, 0, options.stream}, std::move(arguments), remote};
}

Routing Target::RoutingFor(const CallOptions& options) const {
  if (lease && lease->has_ended) throw Error(Error::Kind::kClosed, "The lease has ended.");
  Routing routing;
  if (lease) routing.PinTo(lease->member);
  routing.under = lease;
  routing.deadline = options.deadline;
  routing.is_counted = true;
  routing.is_limited = !lease;
  routing.counts = binding->counts;
  return routing;
}

std::shared_ptr<Task> Target::Call(Message arguments, const CallOptions& options) const {
  Routing routing = RoutingFor(options);
  routing.batch = batch;
  Work work = WorkFor(batch ? "batch" : "call", std::move(arguments), options);
  work.request.settings = batch_settings;
  return binding->pool->Submit(std::move(work), std::move(routing));
}

std::shared_ptr<Task> Target::Get(Message no_arguments, const CallOptions& options) const {
  return binding->pool->Submit(WorkFor("get", std::move(no_arguments), options),
                               RoutingFor(options));
}

Tasks Target::CallAll(const Message& arguments, const CallOptions& options) const {
  for (const auto& object : arguments.objects) {
    if (!object->member) continue;
    Require(binding->pool->size() == 1,
            "A call to every replica cannot take a handle, which lives in one interpreter.");
    const Tasks only = {Call(arguments, options)};
    WaitForAll(only);
    return only;
  }
  Work work = WorkFor(batch && batch->pad ? "warm_up" : "call", arguments, options);
  work.request.settings = batch_settings;
  return RunEverywhere(*binding->pool, std::move(work), RoutingFor(options),
                       /*is_initializer=*/false);
}

void Target::Initialize(const Message& arguments) const {
  RunEverywhere(*binding->pool, WorkFor("control", arguments), {}, /*is_initializer=*/true);
}

ObjectStats Target::stats() const {
  binding->pool->CheckProcess();
  return binding->pool->scheduler().StatsOf(*binding->counts);
}

std::shared_ptr<Task> Target::Control(Message arguments, int interpreter) const {
  Routing routing = RoutingFor({});
  if (!lease) routing.interpreter = interpreter;
  routing.is_counted = routing.is_limited = false;
  return binding->pool->Submit(WorkFor("control", std::move(arguments)), std::move(routing));
}

}  // namespace torch_deploy::internal
