#pragma once

#include <sys/types.h>

#include "interpreter/loader/libc_overrides/caller.h"

namespace torch_deploy::loader {

pid_t Getpid(Caller caller);

// For getpid and getppid, for the calls that take a pid, and for those that would end the host or
// change its user, group, session or root.
Replacements IdentityReplacements();

// If `path` is a file of /proc that tells whose child a process is, opens a copy in which each
// namespace is a process. Otherwise returns -1.
int OpenProcessFile(const char* path, int flags);

}  // namespace torch_deploy::loader
