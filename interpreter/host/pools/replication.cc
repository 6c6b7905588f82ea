#include "interpreter/host/pools/replication.h"

#include <algorithm>

#include "interpreter/host/pools/byte_counts.h"
#include "interpreter/host/pools/likeness.h"
#include "interpreter/host/pools/pool_core.h"
#include "interpreter/host/values/codec.h"
#include "interpreter/host/values/require.h"

namespace torch_deploy::internal {
namespace {

using Pointer = std::shared_ptr<PoolCore>;

constexpr const char* kCheckName = "_torch_deploy_guest.boot.session:check_name";

// Some interpreters that serve an object, and how many of them it needs for that.
struct Reserve {
  Places places;
  size_t count;
};

// How many interpreters may run a factory at the same time.
struct Pace {
  // Whether `wave` leaves enough of the pool's other interpreters free.
  bool Allows(const std::vector<int>& wave, int pool_size) const {
    const auto is_kept = [&](const Reserve& reserve) {
      const size_t all = reserve.places.empty() ? pool_size : reserve.places.size();
      const size_t taken = std::count_if(
          wave.begin(), wave.end(), [&](int index) { return Includes(reserve.places, index); });
      return taken <= 1 || taken + reserve.count <= all;
    };
    return wave.size() <= at_once && std::all_of(reserves.begin(), reserves.end(), is_kept);
  }

  size_t at_once = SIZE_MAX;
  std::vector<Reserve> reserves = {};
};

// Runs a task at each index, in as few waves as the pace allows. Returns those that have run.
// Throws.
Tasks InWaves(const Work& work, std::vector<int> indexes, const Pace& pace) {
  PoolCore& pool = *work.target->pool;
  Tasks done;
  while (!indexes.empty()) {
    std::vector<int> wave;
    Tasks tasks;
    for (const int index : std::exchange(indexes, {})) {
      wave.push_back(index);
      if (!pace.Allows(wave, pool.size())) {
        wave.pop_back();
        indexes.push_back(index);
        continue;
      }
      Routing routing;
      routing.interpreter = index;
      routing.is_broadcast = true;
      tasks.push_back(pool.Submit(work, routing));
    }
    for (const auto& task : WaitForPresent(std::move(tasks))) done.emplace_back(task)->Result();
  }
  return done;
}

// Makes the replicas of one object, also in interpreters that join later.
class Factory {
 public:
  Factory(Recipe recipe, uint64_t edition) : recipe_(std::move(recipe)), edition_(edition) {}

  Tasks RunAt(const std::vector<int>& indexes, const std::shared_ptr<Remote>& replicas,
              const Pace& pace) const {
    const Pointer& pool = replicas->pool;
    if (pace.at_once > 1 && ImportsFirst()) {
      const Target check = Target::Named(pool, kCheckName);
      InWaves(check.WorkFor("control", EncodeArguments({recipe_.factory})), indexes, pace);
    }
    const Request request = RequestFor(replicas->number, pool->scheduler().generation());
    return InWaves({request, recipe_.arguments, replicas}, indexes, Merges() ? Pace{1} : pace);
  }

  void Repeat(const Member& member, const Remote& replicas) {
    Interpreter& interpreter = *member.interpreter;
    if (ImportsFirst()) interpreter.CallGuest("boot.session:check_name", {recipe_.factory});
    const auto sharing = replicas.pool->services().shared_values().Open(replicas.number);
    std::unique_lock one_at_a_time(merging_mutex_, std::defer_lock);
    if (Merges()) one_at_a_time.lock();
    interpreter.Repeat(RequestFor(replicas.number, member.generation), recipe_.arguments);
  }

 private:
  bool Merges() const { return recipe_.options.share == Share::kParameters; }
  // Factories that merge run one by one, so that only one has weights of its own. Imports need not.
  bool ImportsFirst() const { return Merges() && !recipe_.factory.empty(); }

  // One request makes each replica whole, so that no other call can come between its steps.
  Request RequestFor(uint64_t number, int generation) const {
    Request request{"create", 0, recipe_.factory, number};
    request.shares_arguments = true;
    request.settings = std::make_shared<const Message>(
        EncodeArguments({Merges(), Tuple{generation, edition_}, recipe_.options.cuda_graphs}));
    return request;
  }

  const Recipe recipe_;
  const uint64_t edition_;
  std::mutex merging_mutex_;
};

Places PlacesFor(const PoolCore& pool, const Recipe& recipe, bool is_reload) {
  Places places = recipe.options.interpreters;
  std::sort(places.begin(), places.end());
  places.erase(std::unique(places.begin(), places.end()), places.end());
  for (const int index : is_reload ? Places{} : places) pool.CheckIndex(index);
  for (const auto& object : recipe.arguments.objects) {
    Require(!object->member, "A factory cannot take a handle, which lives in one interpreter.");
    const Places& own = object->places;
    Require(own.empty() || (!places.empty() &&
                            std::includes(own.begin(), own.end(), places.begin(), places.end())),
            "An object among the factory's arguments is missing from some of the interpreters that"
            " would run the factory. Give both the same interpreters.");
  }
  return places;
}

// While other objects serve, or the factory may call them, each keeps a free interpreter. One that
// calls others keeps one more for each of its clients.
Pace PaceFor(PoolCore& pool, const Remote& replicas, bool is_reload) {
  if (is_reload) return {1};
  Pace pace;
  if (pool.stats().calls == 0 && replicas.clients.empty()) return pace;
  if (!replicas.clients.empty()) pace.reserves.push_back({{}, 1});
  for (const auto& object : pool.history().Objects()) {
    pace.reserves.push_back({SparingStages(object->places, object->clients, pool.size()), 1});
    if (!object->clients.empty()) pace.reserves.push_back({{}, 1 + object->clients.size()});
  }
  return pace;
}

std::shared_ptr<Remote> CreateReplicas(const Pointer& pool, const Recipe& recipe, bool is_reload) {
  pool->CheckProcess();
  pool->CheckMayWait();
  Require(recipe.options.concurrency >= 1, "concurrency must be at least 1");
  const Places places = PlacesFor(*pool, recipe, is_reload);
  Broadcast broadcast{Broadcast::Kind::kFactory, {0}};
  for (const auto& object : recipe.arguments.objects) broadcast.objects.insert(object->number);
  const std::shared_ptr<void> ticket = pool->sequencer().Begin(std::move(broadcast));
  try {
    const uint64_t number = Remote::NewNumber();
    const std::shared_ptr<Remote> replicas = pool->NewRemote(number);
    replicas->concurrency = recipe.options.concurrency;
    replicas->places = places;
    replicas->clients = ClientsOf({{}, recipe.arguments, nullptr});
    const auto sharing = pool->services().shared_values().Open(number);
    const uint64_t edition = is_reload ? number : pool->shared_edition.load();
    const auto factory = std::make_shared<Factory>(recipe, edition);
    const Pace pace = PaceFor(*pool, *replicas, is_reload);
    const auto run = [&](const std::vector<int>& indexes) {
      return factory->RunAt(indexes, replicas, pace);
    };
    pool->history().Spread(places, run, [&] {
      pool->history().Keep(
          {replicas, recipe.arguments.objects,
           [factory](auto& member, auto& object) { factory->Repeat(member, *object); }});
    });
    if (is_reload) pool->shared_edition = edition;
    // A replacement may find only one other replica left, which cannot show this.
    if (pool->ReplacesByItself() && pool->size() > 1) {
      replicas->has_unlike_replicas = ParametersDiffer(pool->scheduler().Peers(), replicas);
    }
    return replicas;
  } catch (...) {
    pool->Settle();
    throw;
  }
}

}  // namespace

Target Replicate(const Pointer& pool, Recipe recipe) {
  std::shared_ptr<Remote> replicas = CreateReplicas(pool, recipe, /*is_reload=*/false);
  return Target(std::make_shared<Binding>(std::move(replicas),
                                          std::make_shared<const Recipe>(std::move(recipe))));
}

void CheckName(const Target& named) {
  PoolCore& pool = *named.binding->pool;
  pool.CheckOpen();
  if (pool.names().IsFound(named.path)) return;
  Target check = named;
  check.path = kCheckName;
  const std::shared_ptr<Task> task = check.Control(EncodeArguments({named.path}));
  task->BeginWaiting();
  if (task->Cancel(/*interrupt=*/false)) return;
  WaitForAll({task});
  // A lease may have made it, in one interpreter.
  if (!named.lease) pool.names().NoteFound(named.path);
}

std::shared_ptr<const Recipe> RecipeOf(const Target& target) {
  std::shared_ptr<const Recipe> recipe = target.binding->CurrentRecipe();
  Require(recipe != nullptr, "Only an object from replicate can be reloaded.");
  return recipe;
}

std::optional<std::string> Reload(const Target& target, Recipe recipe) {
  Binding& binding = *target.binding;
  binding.pool->CheckMayWait();
  const std::shared_ptr<void> reloading = AcquireFlag(binding.is_reloading);
  std::shared_ptr<Remote> replicas = CreateReplicas(binding.pool, recipe, /*is_reload=*/true);
  const bool is_held = binding.pool->history().Supersede(binding.Current()->number);
  // Calls already made keep the old replicas alive.
  binding.Replace(std::move(replicas), std::make_shared<const Recipe>(std::move(recipe)));
  binding.pool->Settle();
  if (!is_held) return std::nullopt;
  return "Another object was given this one as an argument, and goes on using the replicas from"
         " before the reload. Reload it with this one as its argument, or give it this one's"
         " client(), which follows reloads.";
}

void CloseReplicas(const Target& target) {
  Binding& binding = *target.binding;
  if (binding.pool->IsInOwnProcess() && binding.Replace(nullptr, nullptr)) binding.pool->Settle();
}

MemoryUse MeasureMemory(const Target& target) {
  const Message replica = EncodeReference({target.binding->Current(), target.path});
  std::vector<Value> extents;
  for (const Message& answer : target.binding->pool->Inspect(
           "_torch_deploy_guest.replicas.inventory:list_storages", replica)) {
    extents.push_back(Decode(answer));
  }
  return CountBytes(extents);
}

}  // namespace torch_deploy::internal
