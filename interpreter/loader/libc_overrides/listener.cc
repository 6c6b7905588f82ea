#include "interpreter/loader/libc_overrides/listener.h"

#include <sys/prctl.h>

#include <cstring>
#include <mutex>
#include <utility>

#include "interpreter/loader/elf/load_error.h"
#include "interpreter/loader/ending/thread_status.h"
#include "interpreter/loader/libc_overrides/signals.h"
#include "interpreter/loader/linking/library.h"

namespace torch_deploy::loader {
namespace {

// The value of a signal that is being passed on to the host.
char for_the_host;

// What a listener takes from outside the process. The others are the kernel's or the terminal's.
SignalBits FromOutside() {
  SignalBits bits = Bits(SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH,
                         SIGPWR, SIGXCPU, SIGVTALRM, SIGIO);
  for (int number = SIGRTMIN; number <= SIGRTMAX; ++number) bits |= Bits(number);
  return bits;
}

// A host that reads a signal with sigwait() or signalfd() keeps it blocked. Starting a thread or a
// process blocks it for a moment only.
bool HostKeepsBlocked(int number) {
  for (int tries = 0; tries < 50; ++tries) {
    if (!BlocksSignal(getpid(), number)) return false;
    usleep(4000);
  }
  return true;
}

bool IsForTheHost(const siginfo_t& info) {
  if (info.si_code == SI_QUEUE && info.si_value.sival_ptr == &for_the_host) return true;
  return (info.si_code != SI_USER && info.si_code != SI_QUEUE) || HostKeepsBlocked(info.si_signo);
}

// Until the listener has taken a signal from outside, any thread that changes its mask may take it
// instead. With a short time slice, Linux 6.12 and later run it as soon as it wakes.
void AskForPromptWakeups() {
  constexpr uint64_t kResetOnFork = 1;
  struct {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t slice, deadline, period;
  } attributes = {sizeof attributes, SCHED_OTHER, kResetOnFork, nice(0), 0, 100'000};
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

// The stand-in lives while any listener does, and is older than all of them.
void CountListeners(int change) {
  static Listener* stand_in = nullptr;
  static pid_t process = 0;
  static int count = 0;
  const std::lock_guard lock(LoaderMutex());
  if (std::exchange(process, getpid()) != getpid()) count = 0;  // A child has none of the threads.
  if (count == 0) (stand_in = new Listener)->Start(nullptr, {});
  if ((count += change) > 0) return;
  stand_in->Stop();
  delete stand_in;
}

}  // namespace

int SendToListener(pid_t process, pid_t listener, siginfo_t info) {
  info.si_errno = info.si_signo | (info.si_code == SI_QUEUE) << 8;
  info.si_signo = InterruptingCarrier();
  info.si_code = SI_MESGQ;  // The kernel lets a sender choose only a negative one.
  return syscall(SYS_rt_tgsigqueueinfo, process, listener, info.si_signo, &info);
}

void Listener::Start(Signals* signals, SignalHooks hooks) {
  signals_ = signals;
  hooks_ = std::move(hooks);
  if (signals) CountListeners(1);
  const auto run = [](void* self) -> void* { return static_cast<Listener*>(self)->Run(), nullptr; };
  if (const int error = StartHelper(&thread_, run, this)) {
    if (signals) CountListeners(-1);
    throw LoadError(std::string("Cannot start a thread: ") + strerror(error));
  }
  while (!id_) changes_.Wait(0);
}

void Listener::Stop() {
  if (is_stopping_.exchange(true)) return;
  syscall(SYS_tgkill, getpid(), id(), InterruptingCarrier());
  pthread_join(thread_, nullptr);
  changes_.Announce();
  hooks_ = {};
  if (signals_) CountListeners(-1);
}

void Listener::Wake() const {
  if (!is_stopping_) syscall(SYS_tgkill, getpid(), id(), InterruptingCarrier());
}

void Listener::ReportHandled() {
  if (!has_handled_.exchange(true)) Wake();
}

void Listener::ReportKilled(int number) {
  int none = 0;
  killed_by_.compare_exchange_strong(none, number);
  if (ThisThread() == id_) return CallHooks();
  Wake();
  // In a signal handler, this thread may hold a lock that the hook needs.
  const timespec limit = {1, 0};
  for (int seen = changes_.count(); !is_kill_reported_ && !is_stopping_; seen = changes_.count()) {
    if (changes_.Wait(seen, &limit) != 0 && errno == ETIMEDOUT) return;
  }
}

void Listener::CallHooks() {
  if (has_handled_.exchange(false) && hooks_.on_handled) hooks_.on_handled();
  if (!killed_by_ || is_kill_reported_) return;
  if (hooks_.on_killed) hooks_.on_killed(killed_by_);
  is_kill_reported_ = true;
  changes_.Announce();
}

void Listener::Run() {
  prctl(PR_SET_NAME, "torchdeploy-sig");
  AskForPromptWakeups();
  const SignalBits all = FromOutside();
  id_ = ThisThread();
  changes_.Announce();
  // Those that it has passed on. It would get them back for as long as the host leaves them
  // pending.
  SignalBits passed = 0;
  while (!is_stopping_) {
    const sigset_t wanted = SetOf(all & ~passed);
    const timespec moment = {0, 20'000'000};
    siginfo_t info;
    // The C library's would report SI_TKILL as SI_USER.
    const int number = syscall(SYS_rt_sigtimedwait, &wanted, &info, passed ? &moment : nullptr,
                               sizeof(SignalBits));
    if (number < 0) {
      sigset_t pending;
      sigpending(&pending);
      passed &= BitsOf(pending);
    } else if (number == InterruptingCarrier()) {
      // From one of its timers, from SendToListener(), or from Wake().
      if (signals_ && info.si_code == SI_TIMER) {
        signals_->Send(SignalFrom(0, info.si_value.sival_int, SI_KERNEL));
      } else if (signals_ && info.si_code == SI_MESGQ) {
        info.si_code = info.si_errno >> 8 ? SI_QUEUE : SI_USER;
        info.si_signo = info.si_errno & 0xff;
        if (info.si_signo > 0 && info.si_signo < NSIG) signals_->Send(info);
      }
    } else if (info.si_code == SI_TKILL) {
      // Some tool of the host's is visiting every thread.
    } else if (signals_ && !IsForTheHost(info)) {
      signals_->Send(info);
    } else {
      passed |= Bits(number);
      sigval value;
      value.sival_ptr = &for_the_host;
      sigqueue(getpid(), number, value);
    }
    CallHooks();
  }
}

}  // namespace torch_deploy::loader
