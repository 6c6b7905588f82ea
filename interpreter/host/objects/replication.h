// The life of a Replicated, for both hosts.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "interpreter/host/objects/target.h"
#include "torch_deploy/stats.h"

namespace torch_deploy::internal {

// Runs now and then while the factories do. If it throws, they are cancelled.
using Poll = std::function<void()>;

Target Replicate(const std::shared_ptr<PoolCore>& pool, Recipe recipe, const Poll& poll = {});
// Throws unless the name leads somewhere.
void CheckName(const Target& named);
// With the factory's last arguments if there are no new ones.
void Reload(const Target& target, std::optional<Message> arguments, const Poll& poll = {});
void CloseReplicas(const Target& target);
MemoryUse MeasureMemory(const Target& target);

}  // namespace torch_deploy::internal
