#include "interpreter/host/objects/replication.h"

#include "interpreter/host/api/access.h"
#include "interpreter/host/api/value_codec.h"
#include "interpreter/host/scheduling/pool_core.h"

namespace torch_deploy::internal {
namespace {

using Pointer = std::shared_ptr<PoolCore>;

Value AsArgument(const Target& target) {
  return Access::Make<Object>(std::make_shared<const Target>(target));
}

std::shared_ptr<Task> CallGuest(const Pointer& pool, const char* function, const Args& args,
                                int interpreter) {
  return Target::Named(pool, std::string("_torch_deploy_guest.") + function)
      .Control(EncodeArguments(args), interpreter);
}

void WaitPolling(const Tasks& tasks, const Poll& poll) {
  for (const auto& task : tasks) task->BeginWaiting();
  try {
    for (const auto& task : tasks) {
      while (poll && !task->WaitFor(std::chrono::milliseconds(100))) poll();
    }
  } catch (...) {
    for (const auto& task : tasks) task->Cancel();
    throw;
  }
  WaitForAll(tasks);
}

Tasks CallEachGuest(const Pointer& pool, const char* function, const Args& args) {
  Tasks tasks;
  for (int index = 0; index < pool->size(); ++index) {
    tasks.push_back(CallGuest(pool, function, args, index));
  }
  WaitForAll(tasks);
  return tasks;
}

void RunFactories(const std::shared_ptr<Remote>& replicas, const Recipe& recipe, bool one_at_a_time,
                  const Poll& poll) {
  const Pointer& pool = replicas->pool;
  for (const auto& object : recipe.arguments.objects) {
    if (object->interpreter == kAnyInterpreter) continue;
    throw Error(Error::Kind::kInvalidArgument,
                "A factory cannot take a handle, which lives in one interpreter.");
  }
  const bool merges = recipe.options.share == Share::kParameters;
  // The imports, at least, can run in parallel.
  if (merges && !one_at_a_time) CallEachGuest(pool, "boot.session:check_name", {recipe.factory});

  const Work work{{"create", 0, recipe.factory, replicas->number, {}}, recipe.arguments, replicas};
  Tasks running;
  List storages;
  for (int index = 0; index < pool->size(); ++index) {
    Routing routing;
    routing.interpreter = index;
    running.push_back(pool->Submit(work, routing));
    if (merges || one_at_a_time) WaitPolling({running.back()}, poll);
    if (!merges) continue;
    const Args args{AsArgument(Target(replicas)), storages};
    const Value unmatched =
        Decode(CallGuest(pool, "replicas.weights:merge_parameters", args, index)->Result());
    storages.insert(storages.end(), unmatched.as_list().begin(), unmatched.as_list().end());
  }
  WaitPolling(running, poll);
  if (recipe.options.cuda_graphs) {
    CallEachGuest(pool, "replicas.graph_replay:replay_modules", {AsArgument(Target(replicas))});
  }
}

std::shared_ptr<Remote> CreateReplicas(const Pointer& pool, const Recipe& recipe,
                                       bool one_at_a_time, const Poll& poll) {
  pool->CheckProcess();
  pool->CheckMayWait();
  const uint64_t number = Remote::NewNumber();
  pool->services().BeginSharing(number);
  try {
    const auto replicas = std::make_shared<Remote>(pool, number);
    RunFactories(replicas, recipe, one_at_a_time, poll);
    pool->services().EndSharing(number);
    return replicas;
  } catch (...) {
    pool->services().EndSharing(number);
    pool->Settle();
    throw;
  }
}

}  // namespace

Target Replicate(const Pointer& pool, Recipe recipe, const Poll& poll) {
  std::shared_ptr<Remote> replicas = CreateReplicas(pool, recipe, false, poll);
  return Target(std::make_shared<Binding>(std::move(replicas), std::move(recipe)));
}

void CheckName(const Target& named) {
  Target check = named;
  check.path = "_torch_deploy_guest.boot.session:check_name";
  check.Control(EncodeArguments({named.path}))->Result();
}

void Reload(const Target& target, std::optional<Message> arguments, const Poll& poll) {
  Binding& binding = *target.binding;
  binding.Current();
  const std::lock_guard lock(binding.reload_mutex);
  if (!binding.recipe) {
    throw Error(Error::Kind::kInvalidArgument, "Only what replicate made can be reloaded.");
  }
  Recipe recipe = *binding.recipe;
  if (arguments) recipe.arguments = std::move(*arguments);
  // Calls already made keep the old replicas alive.
  binding.Replace(CreateReplicas(binding.pool, recipe, true, poll));
  binding.recipe = std::move(recipe);
  binding.pool->Settle();
}

void CloseReplicas(const Target& target) {
  Binding& binding = *target.binding;
  if (!binding.pool->IsInOwnProcess() || !binding.Replace(nullptr)) return;
  {
    const std::lock_guard lock(binding.reload_mutex);
    binding.recipe.reset();  // Its arguments may be the weights.
  }
  binding.pool->Settle();
}

MemoryUse MeasureMemory(const Target& target) {
  const Pointer& pool = target.binding->pool;
  List storages;
  for (const auto& task :
       CallEachGuest(pool, "replicas.weights:list_storages", {AsArgument(target)})) {
    storages.push_back(Decode(task->Result()));
  }
  const Value bytes = Decode(
      CallGuest(pool, "replicas.weights:count_bytes", {storages}, kAnyInterpreter)->Result());
  return {static_cast<size_t>(bytes[0].as_int()), static_cast<size_t>(bytes[1].as_int())};
}

}  // namespace torch_deploy::internal
