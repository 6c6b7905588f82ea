#include "interpreter/host/scheduling/task.h"

#include "interpreter/host/api/require.h"
#include "interpreter/host/scheduling/pool_core.h"

namespace torch_deploy::internal {
namespace {

// A shorter wait only looks whether the call has ended, and takes no interpreter from a hold.
constexpr auto kShortestWait = std::chrono::seconds(1);

}  // namespace

Places PlacesOf(const Work& work) {
  Places places = work.target ? work.target->places : Places{};
  for (const auto& object : work.arguments.objects) {
    if (object->places.empty()) continue;
    Places common;
    for (const int index : object->places) {
      if (Includes(places, index)) common.push_back(index);
    }
    Require(!common.empty(), "No interpreter has all the objects of this call.");
    places = std::move(common);
  }
  return places;
}

void Routing::PinTo(std::shared_ptr<Member> only) {
  interpreter = only->index;
  member = std::move(only);
}

Task::Task(std::shared_ptr<PoolCore> pool, Work work, Routing routing)
    : pool(std::move(pool)), routing(std::move(routing)), work(std::move(work)) {}

void Task::BeginWaiting(Clock::duration limit) {
  pool->CheckProcess();
  // Even if it has ended: this thread's next call must be known as the holder's.
  for (const auto& hold : {routing.under, routing.takes}) {
    if (hold) hold->holder = std::this_thread::get_id();
  }
  if (HasEnded()) return;
  if (limit == Clock::duration::max()) pool->CheckMayWait();
  if (routing.deadline) limit = std::min(limit, *routing.deadline - submitted);
  NoteAwaited();
  if (limit >= kShortestWait) pool->scheduler().NoteWaiter(*this);
}

void Task::NoteAwaited() {
  if (awaited_since.load() == Clock::time_point::max()) awaited_since = Clock::now();
}

bool Task::WaitFor(Clock::duration limit) {
  pool->CheckProcess();
  if (limit <= limit.zero()) return HasEnded();
  BeginWaiting(limit);
  const Clock::time_point now = Clock::now(), never = Clock::time_point::max();
  return ended_.WaitUntil(limit < never - now ? now + limit : never);
}

const Message& Task::Result() {
  WaitFor(Clock::duration::max());
  if (outcome_.error) throw PickledError(*outcome_.error, outcome_.result.bytes);
  return outcome_.result;
}

bool Task::Cancel(bool interrupt) {
  pool->CheckProcess();
  return pool->scheduler().Cancel(*this, interrupt);
}

bool Task::IsRunning() {
  pool->CheckProcess();
  return pool->scheduler().IsRunning(*this);
}

void Task::OnEnd(std::function<void()> callback) {
  pool->CheckProcess();
  NoteAwaited();
  ended_.OnSet(std::move(callback));
}

Callbacks Task::End(Outcome outcome) {
  outcome_ = std::move(outcome);
  return ended_.Set();
}

Error DeadlineExceeded(const Task& task) {
  std::string place = "waited for an interpreter.";
  if (task.member) {
    const bool awaits = task.phase == Task::Phase::kSuspended;
    const std::string stack = awaits ? "" : task.member->interpreter->guest().Stack();
    place = (awaits ? "awaited in interpreter " : "ran in interpreter ") +
            std::to_string(task.member->index) + (stack.empty() ? "." : ", at:\n" + stack);
  }
  return Error(Error::Kind::kDeadlineExceeded, "The deadline passed while the call " + place);
}

Error LeftInResize(int index) {
  return Error(Error::Kind::kInterpreterLost,
               "Interpreter " + std::to_string(index) +
                   " has left the pool in a resize, and its handles with it.");
}

void WaitUntilEnded(const Tasks& tasks) {
  try {
    // One may be for an interpreter that this thread holds, and the others may be waiting for it.
    for (const auto& task : tasks) task->BeginWaiting();
    for (const auto& task : tasks) task->WaitFor(Clock::duration::max());
  } catch (...) {
    for (const auto& task : tasks) task->Cancel();
    throw;
  }
}

void WaitForAll(const Tasks& tasks) {
  WaitUntilEnded(tasks);
  for (const auto& task : tasks) task->Result();
}

}  // namespace torch_deploy::internal
