#pragma once

#include "interpreter/loader/libc_overrides/caller.h"

namespace torch_deploy::loader {

// For the functions that start a process. The child has the namespace's environment. It has neither
// the host's signal handlers, nor the mask that keeps the host's signals from private libraries.
Replacements ChildReplacements();

}  // namespace torch_deploy::loader
