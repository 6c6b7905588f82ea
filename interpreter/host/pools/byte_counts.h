#pragma once

#include <vector>

#include "torch_deploy/stats.h"
#include "torch_deploy/value.h"

namespace torch_deploy::internal {

// Each replica's storages are a list of (device, first address, size). They may overlap.
MemoryUse CountBytes(const std::vector<Value>& replicas);

}  // namespace torch_deploy::internal
