// Calls to every replica, and what a new interpreter repeats of them.
#pragma once

#include <string>

#include "interpreter/host/pools/target.h"

namespace torch_deploy::internal {

// These wait, and throw the first error. `name` is for messages, if the target has no path.
Tasks CallAll(const Target& target, const Message& arguments, const CallOptions& options,
              const std::string& name = {});
Tasks Update(const Target& target, const Message& arguments, const CallOptions& options,
             const std::string& name = {});
void Initialize(const Target& target, const Message& arguments);

// Runs on the thread of a member that had an object's only replica, and has called one of its
// mutators. That counts as an update.
void KeepLoneUpdate(PoolCore& pool, const Member& member, Work work);

}  // namespace torch_deploy::internal
