// What private libraries call in place of functions of the C library that would harm the host.
#pragma once

#include <string>

#include "interpreter/loader/libc_overrides/caller.h"

namespace torch_deploy::loader {

const Replacements& ProcessReplacements();

// What this thread's next dlerror() in a private library returns. Empty for no error.
void SetDlerror(std::string message);

}  // namespace torch_deploy::loader
