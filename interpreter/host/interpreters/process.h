// The interpreters of the process: their start, and their end when it exits.
#pragma once

#include <sys/types.h>

#include <functional>
#include <vector>

#include "interpreter/host/interpreters/interpreter.h"
#include "interpreter/host/payload/layout.h"

namespace torch_deploy::internal {

// getpid(), without its system call.
pid_t ThisProcess();

// Starts their threads. Throws if the process has no room for them.
std::vector<Interpreter*> StartInterpreters(const Layout& layout, size_t count);

// Exit handlers run newest first, and ours must precede those of the libraries that interpreters
// use. So call this again whenever such a library may have added one.
void StopInterpretersAtExit();

// Runs a job on a new thread, which gets none of the host's signals.
void RunAside(std::function<void()> job);

bool IsExiting();
// Whether this thread should stop waiting for a call that will now never end. Other threads than
// the exiting one wait on for a while, as an exception there could abort the process.
bool MustStopWaiting();

}  // namespace torch_deploy::internal
