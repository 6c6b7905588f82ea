#pragma once

#include "interpreter/loader/libc_overrides/caller.h"

namespace torch_deploy::loader {

// For the functions that open, lock and close files.
Replacements FileReplacements();

}  // namespace torch_deploy::loader
