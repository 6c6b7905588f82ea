// What the runtime does with the process's real signals. Their handlers stay the host's.
#pragma once

#include <signal.h>

#include <cstdint>

namespace torch_deploy::loader {

// A set of signals, as the kernel keeps it.
using SignalBits = uint64_t;

template <class... Numbers>
constexpr SignalBits Bits(Numbers... numbers) {
  return ((SignalBits{1} << (numbers - 1)) | ...);
}
SignalBits BitsOf(const sigset_t& set);
sigset_t SetOf(SignalBits bits);

// The processor or abort() raises these. They stay real, and end the process unless handled.
constexpr SignalBits kFaults = Bits(SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGSYS);
// Blocked on every thread that runs private code. The first four stop a process, so only the host
// may get them. The last two become the errors that Python expects.
constexpr SignalBits kHostSignals = Bits(SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGPIPE, SIGXFSZ);

// The threads that this one starts inherit it.
void BlockHostSignals();

// Gives that action to the highest real-time signal that is free, and returns its number.
int TakeRealTimeSignal(const struct sigaction& action);

// Two real-time signals carry a namespace's signals to its threads.
// This one also ends a system call that the thread waits in. Sent bare, it does nothing else.
int InterruptingCarrier();
// After this one the system call goes on, as with SA_RESTART.
int RestartingCarrier();
// False if the host has put a handler of its own there since.
bool IsStillCarrier(int number);

// From now on, that fault goes first to the handler of the namespace whose thread raised it.
void RouteFault(int number);

}  // namespace torch_deploy::loader
