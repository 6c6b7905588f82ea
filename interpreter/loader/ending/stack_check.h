// Tells from a thread's stack whether it can be ended, or left to outlive a namespace.
#pragma once

#include <ucontext.h>

#include "interpreter/loader/ending/remnant.h"

namespace torch_deploy::loader {

struct StackVerdict {
  // It has no frame of the namespace's code.
  bool is_outside = false;
  // It waits, and no shared library is in the middle of anything on it, so it holds no lock but
  // the namespace's own.
  bool can_end = false;
};

// Finds the runtimes' code. Call it before the others, and not in a signal handler.
void PrepareStackChecks();
bool IsInCxxRuntime(const void* address);
// This library, and the executable.
bool IsInHostCode(const void* address);

// In a signal handler, with its context. With a null one, the thread counts as waiting here.
// `own_code` is the namespace's, and `first_function` the outermost that matters. Where it cannot
// tell, both answers are false.
StackVerdict CheckThisStack(const ucontext_t* context, const Ranges& own_code,
                            const void* first_function);

}  // namespace torch_deploy::loader
