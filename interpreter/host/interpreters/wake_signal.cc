#include "interpreter/host/interpreters/wake_signal.h"

#include <signal.h>

namespace torch_deploy::internal {
namespace {

void DoNothing(int) {}

sighandler_t HandlerOf(int number) {
  struct sigaction action = {};
  return sigaction(number, nullptr, &action) == 0 ? action.sa_handler : SIG_ERR;
}

}  // namespace

int WakeSignal() {
  static const int chosen = [] {
    struct sigaction action = {};
    action.sa_handler = DoNothing;
    action.sa_flags = SA_ONSTACK;
    for (int number = SIGRTMAX; number >= SIGRTMIN; --number) {
      if (HandlerOf(number) == SIG_DFL && sigaction(number, &action, nullptr) == 0) return number;
    }
    return SIGRTMAX;
  }();
  return chosen;
}

void LetWakeSignalIn() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, WakeSignal());
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
}

void Wake(pthread_t thread) {
  if (HandlerOf(WakeSignal()) == DoNothing) pthread_kill(thread, WakeSignal());
}

}  // namespace torch_deploy::internal
