#include "interpreter/host/interpreters/wake_signal.h"

#include <signal.h>

#include "interpreter/loader/libc_overrides/real_signals.h"

namespace torch_deploy::internal {

int WakeSignal() { return loader::InterruptingCarrier(); }

void LetWakeSignalIn() {
  const sigset_t signals = loader::SetOf(loader::Bits(WakeSignal()));
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
}

void Wake(pthread_t thread) {
  if (loader::IsStillCarrier(WakeSignal())) pthread_kill(thread, WakeSignal());
}

}  // namespace torch_deploy::internal
