#include "interpreter/host/objects/replication.h"

#include "interpreter/host/api/access.h"
#include "interpreter/host/api/require.h"
#include "interpreter/host/api/value_codec.h"
#include "interpreter/host/objects/byte_counts.h"
#include "interpreter/host/scheduling/pool_core.h"

namespace torch_deploy::internal {
namespace {

using Pointer = std::shared_ptr<PoolCore>;

constexpr const char* kCheckName = "_torch_deploy_guest.boot.session:check_name";

// One task makes each replica whole, so that no other call can come between its steps.
std::shared_ptr<Task> Create(const std::shared_ptr<Remote>& replicas, const Recipe& recipe,
                             const List& offers, int interpreter) {
  Work work{{"create", 0, recipe.factory, replicas->number}, recipe.arguments, replicas};
  work.request.shares_arguments = true;
  work.request.settings = std::make_shared<const Message>(
      EncodeArguments({recipe.options.share == Share::kParameters, offers,
                       interpreter + 1 == replicas->pool->size(), recipe.options.cuda_graphs}));
  Routing routing;
  routing.interpreter = interpreter;
  return replicas->pool->Submit(std::move(work), routing);
}

void RunFactories(const std::shared_ptr<Remote>& replicas, const Recipe& recipe,
                  bool one_at_a_time) {
  const Pointer& pool = replicas->pool;
  for (const auto& object : recipe.arguments.objects) {
    Require(object->interpreter == kAnyInterpreter,
            "A factory cannot take a handle, which lives in one interpreter.");
  }
  const bool merges = recipe.options.share == Share::kParameters;
  Tasks running;
  if (merges && !one_at_a_time && !recipe.factory.empty()) {  // The imports can run in parallel.
    const Target check = Target::Named(pool, kCheckName);
    for (int index = 0; index < pool->size(); ++index) {
      running.push_back(check.Control(EncodeArguments({recipe.factory}), index));
    }
    WaitForAll(std::exchange(running, {}));
  }
  List offers;
  for (int index = 0; index < pool->size(); ++index) {
    running.push_back(Create(replicas, recipe, offers, index));
    if (!merges && !one_at_a_time) continue;
    WaitForAll({running.back()});
    const Value unmatched = Decode(running.back()->Result());
    offers.insert(offers.end(), unmatched.as_list().begin(), unmatched.as_list().end());
  }
  WaitForAll(running);
}

std::shared_ptr<Remote> CreateReplicas(const Pointer& pool, const Recipe& recipe,
                                       bool one_at_a_time) {
  pool->CheckProcess();
  pool->CheckMayWait();
  const uint64_t number = Remote::NewNumber();
  pool->services().BeginSharing(number);
  try {
    const auto replicas = std::make_shared<Remote>(pool, number);
    RunFactories(replicas, recipe, one_at_a_time);
    pool->services().EndSharing(number);
    return replicas;
  } catch (...) {
    pool->services().EndSharing(number);
    pool->Settle();
    throw;
  }
}

}  // namespace

Target Replicate(const Pointer& pool, Recipe recipe) {
  std::shared_ptr<Remote> replicas = CreateReplicas(pool, recipe, false);
  return Target(std::make_shared<Binding>(std::move(replicas),
                                          std::make_shared<const Recipe>(std::move(recipe))));
}

void CheckName(const Target& named) {
  PoolCore& pool = *named.binding->pool;
  if (pool.HasFound(named.path)) return;
  Target check = named;
  check.path = kCheckName;
  const std::shared_ptr<Task> task = check.Control(EncodeArguments({named.path}));
  task->BeginWaiting();
  if (task->Cancel(/*interrupt=*/false)) return;
  WaitForAll({task});
  if (!named.lease) pool.NoteFound(named.path);  // A lease may have made it, in one interpreter.
}

std::shared_ptr<const Recipe> RecipeOf(const Target& target) {
  std::shared_ptr<const Recipe> recipe = target.binding->CurrentRecipe();
  Require(recipe != nullptr, "Only what replicate made can be reloaded.");
  return recipe;
}

void Reload(const Target& target, Recipe recipe) {
  Binding& binding = *target.binding;
  binding.pool->CheckMayWait();
  while (binding.is_reloading.exchange(true)) {
    std::this_thread::sleep_for(kCheckInterval / 10);
    CheckWait();
  }
  const std::shared_ptr<void> turn(nullptr, [&](void*) { binding.is_reloading = false; });
  std::shared_ptr<Remote> replicas = CreateReplicas(binding.pool, recipe, true);
  // Calls already made keep the old replicas alive.
  binding.Replace(std::move(replicas), std::make_shared<const Recipe>(std::move(recipe)));
  binding.pool->Settle();
}

void CloseReplicas(const Target& target) {
  Binding& binding = *target.binding;
  if (binding.pool->IsInOwnProcess() && binding.Replace(nullptr, nullptr)) binding.pool->Settle();
}

MemoryUse MeasureMemory(const Target& target) {
  const Value replica = Access::Make<Object>(std::make_shared<const Target>(target));
  std::vector<Value> extents;
  for (const Message& answer : target.binding->pool->Inspect(
           "_torch_deploy_guest.replicas.inventory:list_storages", EncodeArguments({replica}))) {
    extents.push_back(Decode(answer));
  }
  return CountBytes(extents);
}

}  // namespace torch_deploy::internal
