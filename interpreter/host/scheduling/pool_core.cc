#include "interpreter/host/scheduling/pool_core.h"

#include <thread>

#include "interpreter/host/api/require.h"
#include "interpreter/host/interpreters/process.h"
#include "interpreter/host/scheduling/errand.h"

namespace torch_deploy::internal {

PoolCore::PoolCore(const Members& members, const PoolOptions& options)
    : process_(ThisProcess()),
      scheduler_(std::make_shared<Scheduler>(members, options)),
      services_(std::make_shared<GuestServices>(options.log_sink)),
      history_(*scheduler_) {}

std::optional<Error> PoolCore::OnEach(const Members& members, const Job& job) {
  Errands awaited;
  for (const std::shared_ptr<Member>& member : members) {
    const auto errand = std::make_shared<Errand>();
    const auto run = [job, errand, member] { errand->Run([&] { job(*member); }); };
    if (scheduler_->Post(*member, run)) awaited.push_back(errand);
  }
  return FirstError(awaited);
}

std::vector<Message> PoolCore::Inspect(const std::string& function, const Message& arguments) {
  CheckOpen();
  const Members members = scheduler_->AllMembers();
  const auto answers = std::make_shared<std::vector<Message>>(members.size());
  Errands errands;
  for (size_t at = 0; at < members.size(); ++at) {
    RunAside([=, interpreter = members[at]->interpreter,
              errand = errands.emplace_back(std::make_shared<Errand>())] {
      errand->Run([&] { (*answers)[at] = interpreter->Inspect(function, arguments); });
    });
  }
  const std::optional<Error> error = FirstError(errands);
  if (!error) return *answers;
  CheckOpen();
  if (members != scheduler_->AllMembers()) return Inspect(function, arguments);
  throw *error;
}

std::shared_ptr<Task> PoolCore::Submit(Work work, Routing routing) {
  CheckProcess();
  const auto follow = [&](const Remote& object) {
    Require(object.pool.get() == this, "The arguments hold a handle that belongs to another pool.");
    if (!routing.subject) routing.subject = object.number;
    if (!object.member) return;
    if (routing.interpreter != kAnyInterpreter && routing.interpreter != object.member->index) {
      Refuse("The call must run in interpreter " + std::to_string(routing.interpreter) +
             ", but its arguments hold a handle that lives in interpreter " +
             std::to_string(object.member->index) + ".");
    }
    // Two members may have had that index, and the one that has left fails the call.
    if (!routing.member || object.member->has_left) routing.PinTo(object.member);
    if (!routing.under && object.hold && !object.hold->has_ended) routing.under = object.hold;
  };
  if (work.target) follow(*work.target);
  for (const auto& object : work.arguments.objects) follow(*object);
  if (auto error = services_->WhySpoilt(0)) throw *error;
  // A holder waits for its calls, and nothing takes turns with them.
  if (work.target && !routing.under && !routing.batch) {
    routing.concurrency = work.target->concurrency;
  }
  work.request.may_suspend = routing.concurrency > 1;
  work.request.choices = routing.interpreter == kAnyInterpreter ? size() : 0;
  const auto task = std::make_shared<Task>(shared_from_this(), std::move(work), std::move(routing));
  scheduler_->Submit(task);
  return task;
}

void PoolCore::Drop(const Remote& object) {
  if (!IsInOwnProcess()) return;
  if (!object.member) history_.Forget(object.number);
  for (const auto& member : object.member ? Members{object.member} : scheduler_->AllMembers()) {
    // Replicas may be large, so they are worth a garbage collection.
    if (!member->has_left) member->interpreter->Drop(object.number, /*collects=*/!object.member);
  }
}

void PoolCore::PostToEach(const std::function<void(Interpreter&)>& job) {
  for (const auto& member : scheduler_->AllMembers()) {
    member->interpreter->Post([job, member] {
      if (!member->has_left) Errand().Run([&] { job(*member->interpreter); });
    });
  }
}

void PoolCore::Settle() {
  if (!is_closing_ && !IsOwnThread() && !IsExiting()) TrimMemory(scheduler_->AllMembers());
}

void PoolCore::TrimMemory(const Members& members) {
  // A shared storage is freed by its owner, once the last borrower has let go.
  OnEach(members, [](Member&) {});
  OnEach(members, [](Member&) {});
  OnEach(members,
         [](Member& member) { member.interpreter->CallGuest("replicas.memory:trim_memory"); });
}

Stats PoolCore::stats() {
  CheckProcess();
  Stats stats = services_->WithGraphCounts(scheduler_->stats());
  if (const auto error = services_->WhySpoilt(0)) stats.failure = error->message();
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
  scheduler_->RefuseNewTasks();
  RunAside([self = shared_from_this()] {
    self->scheduler_->Drain();
    self->history_.Clear();
    std::atomic_store(&self->setup_, {});
    try {
      if (!IsExiting()) self->Dismiss(self->scheduler_->AllMembers());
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
  if (!IsInOwnProcess() || IsExiting()) return;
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
  for (const auto& member : scheduler_->AllMembers()) {
    if (!member->is_reusable) member->interpreter->Abandon();
  }
  RunAside([self = shared_from_this()] {
    std::this_thread::sleep_for(std::chrono::seconds(1));
    RunAll(self->closed_.Set());
  });
}

bool PoolCore::HasFound(const std::string& name) {
  CheckProcess();
  const std::lock_guard lock(names_mutex_);
  return !is_closing_ && found_names_.count(name);
}

void PoolCore::NoteFound(const std::string& name) {
  const std::lock_guard lock(names_mutex_);
  found_names_.insert(name);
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
  if (is_closing_) throw Error(Error::Kind::kClosed, "The pool is closed.");
}

void PoolCore::CheckMayWait() const {
  if (!IsOwnThread()) return;
  throw Error(Error::Kind::kInvalidArgument,
              "A callback cannot wait for its own pool. Use call_async and then.");
}

}  // namespace torch_deploy::internal
