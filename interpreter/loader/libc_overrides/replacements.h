// What private libraries call in place of functions of the C library that would harm the host.
#pragma once

#include <string>

#include "interpreter/loader/libc_overrides/caller.h"

namespace torch_deploy::loader {

// For private libraries, through a thunk that passes the Caller.
const Replacements& ProcessReplacements();
// For private and shared libraries, with no thunk. They ask whom the calling thread works for.
const Replacements& DirectReplacements();

// What this thread's next dlerror() in a private library returns. Empty for no error.
void SetDlerror(std::string message);

}  // namespace torch_deploy::loader
