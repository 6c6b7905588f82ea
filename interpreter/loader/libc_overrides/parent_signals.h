// A program that a namespace has started takes the host for its parent. Some, such as X servers,
// report to their parent with SIGUSR1 or SIGUSR2, which would then end the host.
#pragma once

#include <sys/types.h>

namespace torch_deploy::loader {

struct ProcessState;

// Call for each new child. Its signal may be handled after it has been reaped.
void NoteParent(ProcessState& parent, pid_t child);

// Call when a namespace handles a signal. If it is one of those two and the host leaves it at its
// default, a child's goes to its namespace from now on.
void RouteFromChildren(int number);

}  // namespace torch_deploy::loader
