// Finds out whether a new interpreter, which has repeated the pool's history, has become like the
// others. It has not if a file that it read has changed since they read it.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "interpreter/host/policy/member.h"
#include "interpreter/host/values/remote.h"

namespace torch_deploy::internal {

// Returns how the newcomer differs from `others`, if it does. Throws.
std::optional<std::string> FindDifference(const std::shared_ptr<Member>& newcomer,
                                          const Members& others, const Remotes& objects);

// Whether these members' replicas have different parameters, as when a factory draws them at
// random. Throws.
bool ParametersDiffer(const Members& members, const std::shared_ptr<Remote>& object);

}  // namespace torch_deploy::internal
