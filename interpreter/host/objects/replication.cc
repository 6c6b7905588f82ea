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

// Makes the replicas of one object, also in interpreters that join later.
class Factory {
 public:
  explicit Factory(Recipe recipe) : recipe_(std::move(recipe)) {}

  Tasks RunAt(const std::vector<int>& indexes, const std::shared_ptr<Remote>& replicas,
              bool one_at_a_time) {
    const Pointer& pool = replicas->pool;
    Tasks running;
    if (!one_at_a_time && ImportsFirst()) {
      const Target check = Target::Named(pool, kCheckName);
      for (const int index : indexes) {
        running.push_back(check.Control(EncodeArguments({recipe_.factory}), index));
      }
      WaitForPresent(std::exchange(running, {}));
    }
    for (const int index : indexes) {
      Routing routing;
      routing.interpreter = index;
      running.push_back(
          pool->Submit({RequestFor(replicas->number), recipe_.arguments, replicas}, routing));
      if (!Merges() && !one_at_a_time) continue;
      for (const auto& task : WaitForPresent({running.back()})) Offer(index, task->Result());
    }
    return WaitForPresent(std::move(running));
  }

  void Repeat(const Member& member, const Remote& replicas) {
    Interpreter& interpreter = *member.interpreter;
    if (ImportsFirst()) interpreter.CallGuest("boot.session:check_name", {recipe_.factory});
    const auto sharing = replicas.pool->services().shared_values().Open(replicas.number);
    std::unique_lock one_at_a_time(merging_mutex_, std::defer_lock);
    if (Merges()) one_at_a_time.lock();
    Offer(member.index, interpreter.Repeat(RequestFor(replicas.number), recipe_.arguments));
  }

  void ForgetOffersFrom(int index) {
    const std::lock_guard lock(offers_mutex_);
    offers_.erase(offers_.lower_bound(index), offers_.end());
  }

 private:
  bool Merges() const { return recipe_.options.share == Share::kParameters; }
  // Factories that merge take turns, but their imports need not.
  bool ImportsFirst() const { return Merges() && !recipe_.factory.empty(); }

  // One request makes each replica whole, so that no other call can come between its steps.
  Request RequestFor(uint64_t number) {
    const std::lock_guard lock(offers_mutex_);
    List offers;
    for (const auto& [index, own] : offers_) offers.insert(offers.end(), own.begin(), own.end());
    Request request{"create", 0, recipe_.factory, number};
    request.shares_arguments = true;
    request.settings = std::make_shared<const Message>(
        EncodeArguments({Merges(), offers, List{}, recipe_.options.cuda_graphs}));
    return request;
  }

  // Those of an interpreter that was set aside stay, as the others may share them.
  void Offer(int index, const Message& unmatched) {
    const std::lock_guard lock(offers_mutex_);
    offers_.try_emplace(index, Decode(unmatched).as_list());
  }

  const Recipe recipe_;
  std::mutex merging_mutex_;
  std::mutex offers_mutex_;
  // By interpreter: the weights that later replicas may share.
  std::map<int, std::vector<Value>> offers_;
};

std::shared_ptr<Remote> CreateReplicas(const Pointer& pool, const Recipe& recipe,
                                       bool one_at_a_time) {
  pool->CheckProcess();
  pool->CheckMayWait();
  Require(recipe.options.concurrency >= 1, "concurrency must be at least 1");
  for (const auto& object : recipe.arguments.objects) {
    Require(!object->member, "A factory cannot take a handle, which lives in one interpreter.");
  }
  try {
    const uint64_t number = Remote::NewNumber();
    const auto replicas =
        std::make_shared<Remote>(pool, number, nullptr, nullptr, recipe.options.concurrency);
    const auto sharing = pool->services().shared_values().Open(number);
    const auto factory = std::make_shared<Factory>(recipe);
    const auto run = [&](const std::vector<int>& indexes) {
      return factory->RunAt(indexes, replicas, one_at_a_time);
    };
    pool->history().Spread(run, [&] {
      pool->history().Keep(
          {{replicas},
           [factory](const Member& member, auto& objects) { factory->Repeat(member, *objects[0]); },
           [factory](int index) { factory->ForgetOffersFrom(index); }});
    });
    return replicas;
  } catch (...) {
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
  const std::shared_ptr<void> turn = TakeTurn(binding.is_reloading);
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
