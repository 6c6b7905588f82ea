#pragma once

#include <sys/types.h>

#include "interpreter/loader/libc_overrides/caller.h"

namespace torch_deploy::loader {

// For the functions that handle, block, send and wait for signals.
Replacements SignalReplacements();

// As kill(), where `pid` may be a namespace's. The host's own calls are bound to this, because the
// kernel would take that id for the host's whenever the listener is busy, and always for SIGKILL.
int KillFromHost(pid_t pid, int number);

}  // namespace torch_deploy::loader
