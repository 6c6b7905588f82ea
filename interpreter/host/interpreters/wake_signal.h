// A signal that does nothing but end the system call that a thread waits in.
#pragma once

#include <pthread.h>

namespace torch_deploy::internal {

// The highest real-time signal that nobody handled when this was first called.
int WakeSignal();
void LetWakeSignalIn();
// Does nothing if the host has taken the signal over since.
void Wake(pthread_t thread);

}  // namespace torch_deploy::internal
