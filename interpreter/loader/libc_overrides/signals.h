// Signals as private libraries see them. A process has one handler for each, and the host's stays.
#pragma once

#include <signal.h>

#include "interpreter/loader/libc_overrides/caller.h"

namespace torch_deploy::loader {

// False in a child that a private library has forked, which is that library's own process.
bool IsInHost();
// Keeps the signals that stop a process from a thread that will run private libraries. The threads
// that it starts inherit this.
void BlockHostSignals();
// This thread's mask, had it not called BlockHostSignals().
sigset_t MaskForChildren();
// In a child: takes out the host's handlers, and lets its signals in. Safe after vfork().
void ReleaseHostSignals();

// For sigaction, signal and the signal mask.
Replacements SignalReplacements();

}  // namespace torch_deploy::loader
