#include "interpreter/loader/libc_overrides/signals.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>

namespace torch_deploy::loader {
namespace {

// Those that stop a process. Blocked, the last two become the errors that Python expects.
constexpr int kHostSignals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGPIPE, SIGXFSZ};
// Those of them that this thread's private libraries have blocked themselves.
thread_local sigset_t blocked_by_guest;

// What a private library last installed for a signal.
struct Claim {
  std::atomic<sighandler_t> installed = SIG_DFL;
  // If that is Forward(): the library's handler, and the thread that wants it.
  std::atomic<sighandler_t> handler = SIG_DFL;
  std::atomic<pid_t> thread = 0;
};
Claim claims[NSIG];

std::atomic<pid_t> host_process;

bool IsFunction(sighandler_t handler) { return handler != SIG_DFL && handler != SIG_IGN; }

// Runtimes need these for their own work, and pass on those that they did not cause.
bool IsFault(int number) {
  return number == SIGSEGV || number == SIGBUS || number == SIGFPE || number == SIGILL ||
         number == SIGABRT || number == SIGTRAP || number == SIGSYS;
}

sigset_t AsTheGuestWants(sigset_t mask) {
  for (const int number : kHostSignals) {
    if (!sigismember(&blocked_by_guest, number)) sigdelset(&mask, number);
  }
  return mask;
}

// Linux gives a process's signal to its main thread. An alarm must wake the thread that set it.
void Forward(int number, siginfo_t* info, void*) {
  const Claim& claim = claims[number];
  const int saved = errno;
  const bool is_sent_on = info->si_code != SI_TKILL && claim.thread != syscall(SYS_gettid) &&
                          syscall(SYS_tgkill, getpid(), claim.thread.load(), number) == 0;
  errno = saved;
  if (!is_sent_on) claim.handler.load()(number);
}

int Sigaction(int number, const struct sigaction* action, struct sigaction* previous) {
  struct sigaction current;
  if (sigaction(number, nullptr, &current) != 0) return -1;
  if (!IsInHost() || IsFault(number)) {
    if (action && sigaction(number, action, nullptr) != 0) return -1;
    action = nullptr;
  }
  Claim& claim = claims[number];
  const bool belongs_to_host =
      std::count(std::begin(kHostSignals), std::end(kHostSignals), number) ||
      (current.sa_handler != SIG_DFL && current.sa_handler != claim.installed);
  if (current.sa_sigaction == Forward) {
    // An interpreter that is done with a signal leaves another's handler in place.
    if (action && action->sa_handler == SIG_DFL && claim.thread != syscall(SYS_gettid))
      action = nullptr;
    current.sa_handler = claim.handler;
    current.sa_flags &= ~SA_SIGINFO;
  }
  if (action && !belongs_to_host) {
    struct sigaction wanted = *action;
    if (IsFunction(wanted.sa_handler) && !(wanted.sa_flags & (SA_SIGINFO | SA_RESETHAND))) {
      claim.handler = wanted.sa_handler;
      claim.thread = syscall(SYS_gettid);
      wanted.sa_sigaction = Forward;
      wanted.sa_flags |= SA_SIGINFO;
    }
    if (sigaction(number, &wanted, nullptr) != 0) return -1;
    claim.installed = wanted.sa_handler;
  }
  // A worker process would not have the host's handler, and Python could not put that back.
  if (belongs_to_host && IsFunction(current.sa_handler) && IsInHost() && !IsFault(number)) {
    current = {};
  }
  if (previous) *previous = current;
  return 0;
}

sighandler_t Signal(int number, sighandler_t handler) {
  struct sigaction action = {}, previous;
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  return Sigaction(number, &action, &previous) == 0 ? previous.sa_handler : SIG_ERR;
}

// A private library sees, and passes to its children, the mask that it has asked for.
template <int (*Change)(int, const sigset_t*, sigset_t*)>
int ChangeMask(int how, const sigset_t* signals, sigset_t* previous) {
  if (!IsInHost()) return Change(how, signals, previous);
  sigset_t changed, before, wanted = blocked_by_guest;
  if (signals) {
    changed = *signals;
    for (const int number : kHostSignals) {
      const bool is_named = sigismember(signals, number);
      if (is_named || how == SIG_SETMASK) {
        (is_named && how != SIG_UNBLOCK ? sigaddset : sigdelset)(&wanted, number);
      }
      (how == SIG_UNBLOCK ? sigdelset : sigaddset)(&changed, number);
    }
  }
  if (const int failure = Change(how, signals ? &changed : nullptr, &before)) return failure;
  if (previous) *previous = AsTheGuestWants(before);
  blocked_by_guest = wanted;
  return 0;
}

}  // namespace

bool IsInHost() { return getpid() == host_process; }

void BlockHostSignals() {
  host_process = getpid();  // A child of the host may open pools of its own.
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : kHostSignals) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

sigset_t MaskForChildren() {
  sigset_t mask;
  pthread_sigmask(SIG_BLOCK, nullptr, &mask);
  return AsTheGuestWants(mask);
}

void ReleaseHostSignals() {
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction current;
    if (!IsFault(number) && sigaction(number, nullptr, &current) == 0 &&
        IsFunction(current.sa_handler) && current.sa_handler != claims[number].installed) {
      signal(number, SIG_DFL);
    }
  }
  const sigset_t mask = MaskForChildren();
  pthread_sigmask(SIG_SETMASK, &mask, nullptr);
}

Replacements SignalReplacements() {
  host_process = getpid();
  return {{"pthread_sigmask", AddressOf(ChangeMask<pthread_sigmask>)},
          {"sigaction", AddressOf(Sigaction)},
          {"signal", AddressOf(Signal)},
          {"sigprocmask", AddressOf(ChangeMask<sigprocmask>)}};
}

}  // namespace torch_deploy::loader
