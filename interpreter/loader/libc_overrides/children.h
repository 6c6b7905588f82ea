#pragma once

#include "interpreter/loader/libc_overrides/caller.h"

namespace torch_deploy::loader {

// For the functions that start a process. The child inherits what the namespace has: its variables,
// signal actions and mask, standard streams and limits.
Replacements ChildReplacements();

}  // namespace torch_deploy::loader
