#pragma once

#include "interpreter/loader/libc_overrides/caller.h"

namespace torch_deploy::loader {

// For localtime, ctime, mktime and strftime, which follow the namespace's TZ.
Replacements TimeZoneReplacements();

}  // namespace torch_deploy::loader
