#pragma once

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

// One interpreter's time in one pool.
struct Member {
  Member(Interpreter* interpreter, int index) : interpreter(interpreter), index(index) {}

  bool IsHeld() const { return !holds.empty() || !turns.empty(); }

  Interpreter* const interpreter;
  const int index;
  // Its handles and turns. Among free interpreters, a call goes to the one with the fewest.
  std::atomic<int64_t> load = 0;
  std::atomic<bool> has_left = false;
  // Whether its session has ended cleanly.
  std::atomic<bool> is_reusable = false;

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
  // For the calls that can run nowhere else, once it has left.
  std::optional<Error> departure;
};

using Members = std::vector<std::shared_ptr<Member>>;

}  // namespace torch_deploy::internal
