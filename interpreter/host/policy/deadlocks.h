// Finds the tasks that would wait for ever, so that they can be refused.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "interpreter/host/policy/policy.h"

namespace torch_deploy::internal {

using Refusals = std::vector<std::pair<std::shared_ptr<TaskState>, Error>>;

// Each is in the queue, and is listed once.
Refusals FindDeadlocks(const Policy& policy, Time now);

// Throws if idle holders have kept the member from leaving `since` too long ago.
void CheckCanLeave(const Member& member, Time since, Time now);

}  // namespace torch_deploy::internal
