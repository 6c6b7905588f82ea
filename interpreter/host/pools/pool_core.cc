#include "interpreter/host/pools/pool_core.h"

#include <algorithm>
#include <thread>

#include "interpreter/host/interpreters/crash_report.h"
#include "interpreter/host/interpreters/process.h"
#include "interpreter/host/pools/updates.h"
#include "interpreter/host/scheduling/job.h"
#include "interpreter/host/values/require.h"

namespace torch_deploy::internal {
namespace {

// Returns the pools that exist, after adding one, if it is given.
std::vector<std::shared_ptr<PoolCore>> PoolsOfThisProcess(
    const std::shared_ptr<PoolCore>& added = nullptr) {
  static auto& known = *new std::vector<std::weak_ptr<PoolCore>>;
  static auto& mutex = *new std::mutex;
  std::vector<std::shared_ptr<PoolCore>> pools;
  const std::lock_guard lock(mutex);
  if (added) known.push_back(added);
  for (const auto& each : std::exchange(known, {})) {
    if (auto pool = each.lock()) known.push_back(pools.emplace_back(std::move(pool)));
  }
  const auto is_parents = [](const auto& pool) { return !pool->IsInOwnProcess(); };
  pools.erase(std::remove_if(pools.begin(), pools.end(), is_parents), pools.end());
  return pools;
}

}  // namespace

PoolCore::PoolCore(const Members& members, const PoolOptions& options)
    : process_(ThisProcess()),
      scheduler_(std::make_shared<Scheduler>(members, options)),
      services_(std::make_shared<GuestServices>(options.log_sink)),
      history_(*scheduler_),
      sequencer_(*scheduler_),
      clients_(*scheduler_),
      replaces_by_itself_(options.stuck_after || options.max_tasks_per_child),
      living_(members.begin(), members.end()) {}

void PoolCore::BreakAllOnCrash() {
  SurviveCrashes([](const std::string& report) {
    for (const auto& pool : PoolsOfThisProcess()) {
      pool->scheduler_->Break(Error(Error::Kind::kBroken, report));
    }
  });
}

void PoolCore::Register() { PoolsOfThisProcess(shared_from_this()); }

std::optional<Error> PoolCore::OnEach(const Members& members, const Step& step) {
  Jobs awaited;
  for (const std::shared_ptr<Member>& member : members) {
    const auto job = std::make_shared<Job>();
    const auto run = [step, job, member] { job->Run([&] { step(*member); }); };
    if (scheduler_->Post(*member, run)) awaited.push_back(job);
  }
  return FirstError(awaited);
}

std::vector<Message> PoolCore::Inspect(const std::string& function, const Message& arguments) {
  CheckOpen();
  const Places places = PlacesOf({{}, arguments, nullptr});
  const Members seated = scheduler_->SeatedMembers();
  Members members;
  for (const auto& member : seated) {
    if (Includes(places, member->index)) members.push_back(member);
  }
  const auto answers = std::make_shared<std::vector<Message>>(members.size());
  Jobs jobs;
  for (size_t at = 0; at < members.size(); ++at) {
    jobs.push_back(StartJob([=, interpreter = members[at]->interpreter] {
      (*answers)[at] = interpreter->Inspect(function, arguments);
    }));
  }
  const std::optional<Error> error = FirstError(jobs);
  if (!error) return *answers;
  CheckOpen();
  if (seated != scheduler_->SeatedMembers()) return Inspect(function, arguments);
  throw *error;
}

std::shared_ptr<Task> PoolCore::Submit(Work work, Routing routing) {
  CheckProcess();
  const auto follow = [&](const Remote& object) {
    Require(object.pool.get() == this, "The arguments hold a handle that belongs to another pool.");
    if (object.number && !object.client) {
      if (!routing.object) routing.object = object.number;
      if (routing.object != object.number) routing.other_objects.insert(object.number);
    }
    if (!object.member) return;
    if (routing.interpreter != kAnyInterpreter && routing.interpreter != object.member->index) {
      Refuse("The call must run in interpreter " + std::to_string(routing.interpreter) +
             ", but its arguments hold a handle that lives in interpreter " +
             std::to_string(object.member->index) + ".");
    }
    // Two members may have had that index, and the one that has left fails the call.
    if (!routing.pinned || object.member->has_left) routing.PinTo(object.member);
    if (!routing.through && object.through && !object.through->has_ended) {
      routing.through = object.through;
    }
  };
  if (work.target) follow(*work.target);
  for (const auto& object : work.arguments.objects) follow(*object);
  if (Places places = PlacesOf(work); routing.interpreter == kAnyInterpreter) {
    routing.places = std::move(places);
  } else if (!Includes(places, routing.interpreter)) {
    Refuse("The call must run in interpreter " + std::to_string(routing.interpreter) +
           ", which does not have the object.");
  }
  if (auto error = services_->WhyPoisoned()) throw *error;
  // A holder's calls, batches and broadcasts each run to their end.
  if (work.target && !routing.through && !routing.batch && !routing.is_broadcast) {
    routing.concurrency = work.target->concurrency;
  }
  work.request.may_suspend = routing.concurrency > 1;
  if (routing.interpreter == kAnyInterpreter) {
    work.request.choices = routing.places.empty() ? size() : routing.places.size();
    routing.places = SparingStages(std::move(routing.places), ClientsOf(work), size());
  }
  if (routing.batch) {
    routing.batch_target = {work.request.target, work.request.path, work.request.stream};
    routing.size = work.arguments.size;
  }
  const auto task = std::make_shared<Task>(shared_from_this(), std::move(work), std::move(routing));
  scheduler_->Submit(task);
  return task;
}

void PoolCore::Receive(Task& task, const std::shared_ptr<Member>& member, Reply& reply) {
  Outcome& outcome = reply.outcome;
  if (outcome.has_effect && task.work.request.choices == 1) {
    KeepLoneUpdate(*this, *member, task.work);
  }
  for (const uint64_t number : reply.handles) {
    outcome.result.objects.emplace_back(NewRemote(number, member))->through = task.needs.through;
  }
  if (auto error = services_->WhyPoisoned()) outcome = {{}, std::move(error)};
}

std::shared_ptr<Remote> PoolCore::NewRemote(uint64_t number, std::shared_ptr<Member> member) {
  struct Kept : Remote {
    ~Kept() {
      if (member) --member->load;
      if (number != 0) pool->Drop(*this);
    }
  };
  auto remote = std::make_shared<Kept>();
  if (member) ++member->load;
  remote->pool = shared_from_this();
  remote->number = number;
  remote->member = std::move(member);
  return remote;
}

void PoolCore::Drop(const Remote& object) {
  if (!IsInOwnProcess()) return;
  if (object.client) return clients_.Remove(object.number);
  if (!object.member) history_.Forget(object.number);
  for (const auto& member : object.member ? Members{object.member} : scheduler_->AllMembers()) {
    // Replicas may be large, so they are worth a garbage collection.
    if (!member->has_left) member->interpreter->Drop(object.number, /*collects=*/!object.member);
  }
}

void PoolCore::Settle() {
  if (is_closing_ || IsOwnThread() || IsExiting()) return;
  const Members members = scheduler_->SeatedMembers();
  // A shared storage is freed by its owner, once the last borrower has let go.
  OnEach(members, [](Member&) {});
  OnEach(members, [](Member&) {});
  OnEach(members,
         [](Member& member) { member.interpreter->CallGuest("replicas.memory:trim_memory"); });
}

Stats PoolCore::stats() {
  CheckProcess();
  Stats stats = services_->WithGraphCounts(scheduler_->stats());
  stats.kept_interpreters = kept_count_;
  if (const auto error = services_->WhyPoisoned()) stats.failure = error->message();
  return stats;
}

std::vector<std::string> PoolCore::Stacks() {
  CheckProcess();
  std::vector<std::string> stacks;
  for (const auto& [member, loss] : scheduler_->Seats()) {
    stacks.push_back(member && !member->has_left ? member->interpreter->guest().Stack() : "");
  }
  return stacks;
}

void PoolCore::BeginClose() {
  if (!IsInOwnProcess() || IsExiting() || is_closing_.exchange(true)) return;
  scheduler_->Close();
  RunAside([self = shared_from_this()] {
    self->scheduler_->Drain();
    self->history_.Clear();
    std::atomic_store(&self->setup_, {});
    try {
      if (!IsExiting() && !CrashReport()) self->EndAll(self->Living());
    } catch (const Error&) {  // The process has begun to exit meanwhile.
    }
    self->services_->Close();
    RunAll(self->closed_.Set());
  });
}

void PoolCore::Close() try {
  BeginClose();
  // A callback that drops the last reference cannot wait for its own thread.
  if (IsInOwnProcess() && !IsExiting() && !IsOwnThread()) closed_.WaitUntil();
} catch (const Error&) {  // The process has begun to exit meanwhile.
}

void PoolCore::CloseWithin(Clock::duration limit) {
  // Enough for calls that do stop to run their `finally` blocks.
  constexpr auto kTimeToStop = std::chrono::milliseconds(250);
  Require(limit >= limit.zero(), "The timeout of close must not be negative");
  if (!IsInOwnProcess() || IsExiting() || CrashReport()) return;
  CheckMayWait();
  BeginClose();
  const Clock::time_point now = Clock::now(), never = Clock::time_point::max();
  if (closed_.WaitUntil(limit < never - now ? now + limit : never)) return;
  Abandon();
  closed_.WaitUntil(Clock::now() + kTimeToStop);
}

void PoolCore::Abandon() {
  if (!IsInOwnProcess() || closed_.IsSet()) return;
  BeginClose();
  for (const auto& task : scheduler_->UnendedTasks()) task->Cancel();
  for (const auto& member : Living()) member->interpreter->Abandon();
  RunAside([self = shared_from_this()] {
    std::this_thread::sleep_for(std::chrono::seconds(1));
    RunAll(self->closed_.Set());
  });
}

void PoolCore::CheckIndex(int index) const {
  if (index >= 0 && index < size()) return;
  Refuse("There is no interpreter " + std::to_string(index) + " in a pool of " +
         std::to_string(size()) + ".");
}

bool PoolCore::IsInOwnProcess() const { return ThisProcess() == process_; }

void PoolCore::CheckProcess() const {
  if (IsInOwnProcess()) return;
  throw Error(Error::Kind::kClosed,
              "The pool belongs to the parent of this forked process. Open pools after the fork.");
}

void PoolCore::CheckOpen() const {
  CheckProcess();
  if (const std::string* report = CrashReport()) throw Error(Error::Kind::kBroken, *report);
  if (is_closing_) throw Error(Error::Kind::kClosed, "The pool is closed.");
}

void PoolCore::CheckMayWait() const {
  if (!IsOwnThread()) return;
  throw Error(
      Error::Kind::kInvalidArgument,
      "A callback cannot wait for its own pool. Use call_async, and chain with Future::then.");
}

}  // namespace torch_deploy::internal
