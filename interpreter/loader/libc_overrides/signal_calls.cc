#include "interpreter/loader/libc_overrides/signal_calls.h"

#include <pthread.h>
#include <signal.h>

#include "interpreter/loader/libc_overrides/parent_signals.h"
#include "interpreter/loader/libc_overrides/process_state.h"

namespace torch_deploy::loader {
namespace {

// Null in a child, whose signals are real.
Signals* SignalsOf(Caller caller) {
  return caller.state().IsInHost() ? &caller.state().signals : nullptr;
}

int Sigaction(Caller caller, int number, const struct sigaction* action,
              struct sigaction* previous) {
  Signals* const signals = SignalsOf(caller);
  if (signals && action && action->sa_handler != SIG_DFL) RouteFromChildren(number);
  return signals ? signals->SetAction(number, action, previous)
                 : sigaction(number, action, previous);
}

template <int kFlags>
sighandler_t Signal(Caller caller, int number, sighandler_t handler) {
  struct sigaction action = {}, previous;
  action.sa_handler = handler;
  action.sa_flags = kFlags;
  return Sigaction(caller, number, &action, &previous) == 0 ? previous.sa_handler : SIG_ERR;
}

int Siginterrupt(Caller caller, int number, int interrupts) {
  struct sigaction action;
  if (Sigaction(caller, number, nullptr, &action) != 0) return -1;
  action.sa_flags = interrupts ? action.sa_flags & ~SA_RESTART : action.sa_flags | SA_RESTART;
  return Sigaction(caller, number, &action, nullptr);
}

int ThreadSigmask(Caller caller, int how, const sigset_t* set, sigset_t* previous) {
  Signals* const signals = SignalsOf(caller);
  if (!signals) return pthread_sigmask(how, set, previous);
  if (set && how != SIG_BLOCK && how != SIG_UNBLOCK && how != SIG_SETMASK) return EINVAL;
  const SignalBits before = Signals::Blocked(), named = set ? BitsOf(*set) : 0;
  if (previous) *previous = SetOf(before);
  if (set) {
    signals->SetBlocked(how == SIG_BLOCK     ? before | named
                        : how == SIG_UNBLOCK ? before & ~named
                                             : named);
  }
  return 0;
}

int Sigprocmask(Caller caller, int how, const sigset_t* set, sigset_t* previous) {
  const int error = ThreadSigmask(caller, how, set, previous);
  return error ? Fail(error) : 0;
}

int Sigpending(Caller caller, sigset_t* set) {
  Signals* const signals = SignalsOf(caller);
  if (!signals) return sigpending(set);
  *set = SetOf(signals->Pending());
  return 0;
}

int Sigsuspend(Caller caller, const sigset_t* set) {
  Signals* const signals = SignalsOf(caller);
  return signals ? signals->Suspend(BitsOf(*set)) : sigsuspend(set);
}

int Sigtimedwait(Caller caller, const sigset_t* set, siginfo_t* info, const timespec* timeout) {
  Signals* const signals = SignalsOf(caller);
  return signals ? signals->Wait(BitsOf(*set), info, timeout) : sigtimedwait(set, info, timeout);
}

int Sigwaitinfo(Caller caller, const sigset_t* set, siginfo_t* info) {
  return Sigtimedwait(caller, set, info, nullptr);
}

int Sigwait(Caller caller, const sigset_t* set, int* number) {
  while ((*number = Sigwaitinfo(caller, set, nullptr)) < 0) {
    if (errno != EINTR) return errno;
  }
  return 0;
}

// It would read the host's signals. Libraries that try it fall back on a handler.
int Signalfd(Caller caller, int descriptor, const sigset_t* set, int flags) {
  if (SignalsOf(caller)) return Fail(ENOSYS);
  return syscall(SYS_signalfd4, descriptor, set, sizeof(SignalBits), flags);
}

int ThreadKill(Caller caller, pthread_t thread, int number) {
  Signals* const signals = SignalsOf(caller);
  return signals ? signals->SendToThread(thread, number) : pthread_kill(thread, number);
}

int Raise(Caller caller, int number) {
  const int error = ThreadKill(caller, pthread_self(), number);
  return error ? Fail(error) : 0;
}

// Returns 1 if `pid` is no namespace's.
int SendToNamespace(const ProcessState* sender, pid_t pid, const siginfo_t& info) {
  const int number = info.si_signo;
  ProcessState* const target = number > 0 && number < NSIG ? ProcessState::WithPid(pid) : nullptr;
  if (!target) return 1;
  if (number == SIGSTOP) return Fail(EPERM);
  if (target == sender) return target->signals.Send(info), 0;
  // A forked child's list is as old as the fork, so the id may be a process's by now.
  const int result = SendToListener(target->host, pid, info);
  return result != 0 && errno == ESRCH ? 1 : result;
}

int Send(Caller caller, pid_t pid, int number, int code, sigval value) {
  const ProcessState* const sender = SignalsOf(caller) ? &caller.state() : nullptr;
  siginfo_t info = SignalFrom(sender ? sender->pid() : getpid(), number, code);
  info.si_value = value;
  if (const int result = SendToNamespace(sender, pid, info); result <= 0) return result;
  return code == SI_QUEUE ? sigqueue(pid, number, value) : syscall(SYS_kill, pid, number);
}

int Kill(Caller caller, pid_t pid, int number) { return Send(caller, pid, number, SI_USER, {}); }

int Sigqueue(Caller caller, pid_t pid, int number, sigval value) {
  return Send(caller, pid, number, SI_QUEUE, value);
}

}  // namespace

int KillFromHost(pid_t pid, int number) {
  const int result = SendToNamespace(nullptr, pid, SignalFrom(getpid(), number));
  return result <= 0 ? result : syscall(SYS_kill, pid, number);
}

Replacements SignalReplacements() {
  return {{"__sysv_signal", AddressOf(Signal<int(SA_RESETHAND | SA_NODEFER)>)},
          {"kill", AddressOf(Kill)},
          {"pthread_kill", AddressOf(ThreadKill)},
          {"pthread_sigmask", AddressOf(ThreadSigmask)},
          {"raise", AddressOf(Raise)},
          {"sigaction", AddressOf(Sigaction)},
          {"siginterrupt", AddressOf(Siginterrupt)},
          {"signal", AddressOf(Signal<SA_RESTART>)},
          {"signalfd", AddressOf(Signalfd)},
          {"sigpending", AddressOf(Sigpending)},
          {"sigprocmask", AddressOf(Sigprocmask)},
          {"sigqueue", AddressOf(Sigqueue)},
          {"sigsuspend", AddressOf(Sigsuspend)},
          {"sigtimedwait", AddressOf(Sigtimedwait)},
          {"sigwait", AddressOf(Sigwait)},
          {"sigwaitinfo", AddressOf(Sigwaitinfo)}};
}

}  // namespace torch_deploy::loader
