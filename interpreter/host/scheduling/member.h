#pragma once

#include <algorithm>
#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "interpreter/host/interpreters/interpreter.h"
#include "interpreter/host/scheduling/task.h"

namespace torch_deploy::internal {

using Holds = std::vector<std::shared_ptr<Hold>>;

// A stream that has been closed, or a coroutine that has been cancelled, whose `finally` blocks
// have yet to end. It keeps its hold until then.
struct Cleanup {
  std::shared_ptr<Hold> hold;
  // When it began, plus the time that other calls have kept the event loop from running since.
  Clock::time_point since;
};

// An interpreter in its pool.
struct Member : std::enable_shared_from_this<Member> {
  Member(Interpreter* interpreter, int index, int generation)
      : interpreter(interpreter), index(index), generation(generation) {}

  bool IsHeld() const { return !holds.empty() || !turns.empty(); }
  bool IsLeased() const {
    return std::any_of(holds.begin(), holds.end(),
                       [](auto& hold) { return !hold->stream_subject; });
  }

  Interpreter* const interpreter;
  const uint64_t id = Remote::NewNumber();
  const int index;
  // Each restart starts a new generation.
  const int generation;
  // Its handles and turns. Among free interpreters, a call goes to the one with the fewest.
  std::atomic<int64_t> load = 0;
  std::atomic<bool> has_left = false;

  // The rest belongs to the scheduler, under its lock.

  // One task or a batch, which may have ended for its callers already.
  Tasks running;
  Clock::time_point started;
  std::optional<Clock::time_point> interrupted_since;
  // The calls whose coroutines wait on its event loop, by their serials.
  std::map<uint64_t, std::shared_ptr<Task>> suspended;
  // Leases, and streams that have it to themselves.
  Holds holds;
  // By subject: the streams and coroutines that take turns with other calls.
  std::map<uint64_t, std::set<std::shared_ptr<Hold>>> turns;
  // When a holder last used it. Unset while one does.
  std::optional<Clock::time_point> unused_since;
  // By the serial with which the interpreter says that one has ended.
  std::map<uint64_t, Cleanup> cleanups;
  // How many have begun, for max_tasks_per_child.
  uint64_t calls = 0;
  // Until a newcomer is known to be like the others, it runs only broadcasts.
  bool is_on_trial = false;
  // Set once it has given up its seat, and only finishes what it has. It becomes `departure`.
  std::optional<Error> retirement;
  // For the calls that can run nowhere else, once it has left.
  std::optional<Error> departure;
};

using Members = std::vector<std::shared_ptr<Member>>;

}  // namespace torch_deploy::internal
