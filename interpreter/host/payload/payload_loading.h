#pragma once

#include "interpreter/abi.h"
#include "interpreter/host/payload/layout.h"

namespace torch_deploy::loader {
class Namespace;
}

namespace torch_deploy::internal {

// An empty namespace for this thread's interpreter, which can see the payload's files.
loader::Namespace& NewNamespace(const Layout& layout, void (*after_load)());

// Loads libpython, what the payload needs, and the payload. Returns its table, of whatever version,
// or null if it has none. Throws.
const TdGuest* LoadPayload(const Layout& layout, loader::Namespace& libraries);

}  // namespace torch_deploy::internal
