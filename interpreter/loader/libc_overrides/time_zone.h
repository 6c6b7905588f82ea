#pragma once

#include "interpreter/loader/libc_overrides/caller.h"

namespace torch_deploy::loader {

// For localtime and mktime, which follow the namespace's TZ.
Replacements TimeZoneReplacements();

}  // namespace torch_deploy::loader
