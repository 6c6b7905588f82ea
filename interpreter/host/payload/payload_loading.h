#pragma once

#include "interpreter/abi.h"
#include "interpreter/host/payload/layout.h"

namespace torch_deploy::internal {

// Loads a new instance of libpython, of what the payload needs, and of the payload. Returns its
// table, of whatever version, or null if it has none. Throws.
const TdGuest* LoadPayload(const Layout& layout, void (*after_load)());

}  // namespace torch_deploy::internal
