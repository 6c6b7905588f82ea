// Which tasks an interpreter may start.
#pragma once

#include <utility>

#include "interpreter/host/policy/member.h"

namespace torch_deploy::internal {

// What a task is pinned to: a member, or else an index, which may be kAnyInterpreter.
using Pin = std::pair<const Member*, int>;
Pin PinOf(const TaskState& task);

// Which tasks an interpreter is offered, beside those that are pinned to the member itself. Each
// includes the ones before it.
enum class Reach {
  kNothingElse,
  kBroadcasts,
  // Those for its index, and those that no lower index could run.
  kItsIndex,
  // Those for objects that only some interpreters have.
  kItsObjects,
  kAny,
};

bool IsWithin(Reach reach, const TaskState& task, const Member& member);

// Whether the member's lease and permits let a task in that is not made through one of them.
//
// - A lease keeps out all but what its holder's thread waits for, and the coroutines that came so.
// - A stream or a coroutine needs a free permit of its object.
// - A stream with its object's only permit keeps out every call that is given that object. A thread
//   may work for several users, so it makes no difference who waits for the call.
// - Functions share one permit. They have no replica, so its holder may open further streams.
bool MayStart(const TaskState& task, const Member& member, bool holder_waits = false);

}  // namespace torch_deploy::internal
