#include "interpreter/loader/libc_overrides/real_signals.h"

#include <pthread.h>

#include <cstring>
#include <mutex>

#include "interpreter/loader/libc_overrides/process_state.h"

namespace torch_deploy::loader {
namespace {

void OnCarrier(int, siginfo_t* info, void* context) {
  const KeepErrno scope;
  if (info->si_code == SI_QUEUE && info->si_pid == getpid()) {
    Signals::Receive(info->si_value, context);
  }
}

// qemu-user takes a handler for the highest signals, but can neither block nor deliver them.
bool Exists(int number) {
  const sigset_t one = SetOf(Bits(number));
  sigset_t before, meanwhile;
  pthread_sigmask(SIG_BLOCK, &one, &before);
  pthread_sigmask(SIG_SETMASK, &before, &meanwhile);
  return sigismember(&meanwhile, number);
}

int TakeCarrier(int flags) {
  struct sigaction action = {};
  action.sa_sigaction = OnCarrier;
  action.sa_flags = flags | SA_SIGINFO | SA_ONSTACK;
  return TakeRealTimeSignal(action);
}

struct sigaction before_routing[NSIG];

void OnFault(int number, siginfo_t* info, void* context) {
  ProcessState* const state = ProcessState::OfThisThread();
  if (state && state->signals.HandleFault(*info, context)) return;
  const struct sigaction& next = before_routing[number];
  if (next.sa_handler == SIG_DFL || next.sa_handler == SIG_IGN) {
    sigaction(number, &next, nullptr);
    if (info->si_code <= 0 || number == SIGTRAP || number == SIGSYS)
      raise(number);  // Others recur.
  } else if (next.sa_flags & SA_SIGINFO) {
    next.sa_sigaction(number, info, context);
  } else {
    next.sa_handler(number);
  }
}

}  // namespace

SignalBits BitsOf(const sigset_t& set) {
  SignalBits bits;
  std::memcpy(&bits, &set, sizeof bits);
  return bits;
}

sigset_t SetOf(SignalBits bits) {
  sigset_t set{};
  std::memcpy(&set, &bits, sizeof bits);
  return set;
}

void BlockHostSignals() {
  const sigset_t signals = SetOf(kHostSignals);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

int TakeRealTimeSignal(const struct sigaction& action) {
  for (int number = SIGRTMAX; number >= SIGRTMIN; --number) {
    struct sigaction current;
    const bool is_free = !sigaction(number, nullptr, &current) && current.sa_handler == SIG_DFL;
    if (is_free && Exists(number) && sigaction(number, &action, nullptr) == 0) return number;
  }
  return SIGRTMAX;
}

int InterruptingCarrier() {
  static const int number = TakeCarrier(0);
  return number;
}

int RestartingCarrier() {
  static const int number = (InterruptingCarrier(), TakeCarrier(SA_RESTART));
  return number;
}

bool IsStillCarrier(int number) {
  struct sigaction current;
  return sigaction(number, nullptr, &current) == 0 && current.sa_sigaction == OnCarrier;
}

void RouteFault(int number) {
  static std::once_flag once[NSIG];
  std::call_once(once[number], [number] {
    struct sigaction action = {};
    action.sa_sigaction = OnFault;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
    sigaction(number, nullptr, &before_routing[number]);
    sigaction(number, &action, nullptr);
  });
}

}  // namespace torch_deploy::loader
