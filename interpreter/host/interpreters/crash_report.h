// When native code crashes, says in which interpreter and at which line of Python. The signal then
// goes to the handler that the host had, or ends the process as it would have.
#pragma once

#include <string>

#include "interpreter/host/interpreters/guest.h"

namespace torch_deploy::internal {

// Call on the guest's own thread, once. It names that thread.
void ReportCrashesOf(Guest& guest);

// From now on a crashed thread first stops where it is for a few seconds, in which the process may
// exit as usual. Meanwhile `tell` gets the report, on another thread.
void SurviveCrashes(void (*tell)(const std::string& report));
// Null until `tell` has returned.
const std::string* CrashReport();

}  // namespace torch_deploy::internal
