// When native code crashes, says in which interpreter and at which line of Python. The signal then
// goes to the handler that the host had, or ends the process as it would have.
#pragma once

#include "interpreter/host/interpreters/guest.h"

namespace torch_deploy::internal {

// Call on the guest's own thread, once. It names that thread.
void ReportCrashesOf(const Guest& guest);

}  // namespace torch_deploy::internal
