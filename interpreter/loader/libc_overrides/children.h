#pragma once

#include "interpreter/loader/linking/rebinding.h"

namespace torch_deploy::loader {

// For the functions that start a process. The child has neither the host's signal handlers, nor
// the mask that keeps the host's signals from private libraries.
Replacements ChildReplacements();

}  // namespace torch_deploy::loader
