// Record locks that belong to a namespace as fcntl()'s belong to a process.
//
// A namespace locks a file through a description of its own, the holder, with the locks that Linux
// ties to a description. The host's locks are still the process's, and closing any descriptor of
// the file would drop them. So while the host has a locked file open, its descriptors are parked,
// not closed, and opening the file takes a parked one that nothing else shares.
#pragma once

#include <fcntl.h>

#include <cstdio>

#include "interpreter/loader/libc_overrides/process_state.h"

namespace torch_deploy::loader {

// As fcntl() with F_GETLK, F_SETLK or F_SETLKW.
int LockRecord(const ProcessState& owner, int descriptor, int command, struct flock* request);

// As close() and fclose().
int CloseFile(const ProcessState& owner, int descriptor);
int CloseFile(const ProcessState& owner, FILE* stream);
// Drops the locks that closing `descriptor` would, where something else will close it.
void PrepareToClose(const ProcessState& owner, int descriptor);
// As openat(), if a parked descriptor will do. Otherwise -1.
int TakeParked(const ProcessState& owner, int folder, const char* path, int flags);
// Closes those that need stay parked no longer, and frees those that a child has ceased to share.
void CloseParked();

// As when a process ends.
void ReleaseLocksOf(const ProcessState& owner);
// Its threads have been ended, also those that were waiting for a lock.
void ForgetWaitsOf(const ProcessState& owner);

}  // namespace torch_deploy::loader
