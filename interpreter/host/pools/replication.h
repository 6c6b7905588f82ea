// The life of a Replicated, for both hosts.
#pragma once

#include <memory>

#include "interpreter/host/pools/target.h"
#include "torch_deploy/stats.h"

namespace torch_deploy::internal {

Target Replicate(const std::shared_ptr<PoolCore>& pool, Recipe recipe);
// Throws unless the name leads somewhere. If no interpreter is free to look, its first use will.
void CheckName(const Target& named);
// How the replicas that serve now were made. Throws unless `replicate` made the object.
std::shared_ptr<const Recipe> RecipeOf(const Target& target);
// Returns a warning, if another object keeps the old replicas.
std::optional<std::string> Reload(const Target& target, Recipe recipe);
void CloseReplicas(const Target& target);
MemoryUse MeasureMemory(const Target& target);

}  // namespace torch_deploy::internal
