// Record locks that belong to a namespace as fcntl()'s belong to a process.
//
// A namespace locks a file through a description of its own, the holder, with the locks that Linux
// ties to a description. The host's locks are still the process's, and closing any descriptor of
// the file would drop them. So while anybody has a lock on a file, its descriptors are parked, not
// closed, and opening the file takes a parked one.
#pragma once

#include <fcntl.h>

#include "interpreter/loader/libc_overrides/process_state.h"

namespace torch_deploy::loader {

// As fcntl() with F_GETLK, F_SETLK or F_SETLKW.
int LockRecord(const ProcessState& owner, int descriptor, int command, struct flock* request);
// Notes that `descriptor` has a lock of its own description, as from flock().
void NoteDescriptionLock(const ProcessState& owner, int descriptor);

// As close().
int CloseFile(const ProcessState& owner, int descriptor);
// Drops the locks that closing `descriptor` would, where something else will close it.
void PrepareToClose(const ProcessState& owner, int descriptor);
// As openat(), if a parked descriptor will do. Otherwise -1.
int TakeParked(int folder, const char* path, int flags);

// As when a process ends.
void ReleaseLocksOf(const ProcessState& owner);

}  // namespace torch_deploy::loader
