#include "interpreter/loader/libc_overrides/signals.h"

#include <ucontext.h>

#include <chrono>

#include "interpreter/loader/libc_overrides/listener.h"

namespace torch_deploy::loader {
namespace {

constexpr SignalBits kUncatchable = Bits(SIGKILL, SIGSTOP);
// A thread cannot be stopped alone, so the signals of job control are among these.
constexpr SignalBits kHarmless =
    Bits(SIGCHLD, SIGCONT, SIGURG, SIGWINCH, SIGTSTP, SIGTTIN, SIGTTOU);
// All but the real-time signals, of which the runtime needs some.
constexpr SignalBits kStandard = Bits(32) - 1;
// A carrier's value is the address of a Signals, with a signal for that thread in its top byte.
constexpr int kNumberShift = 56;

// Those that were sent to this thread, and not to its namespace.
thread_local std::atomic<SignalBits> pending_here;
thread_local std::atomic<unsigned> handled_here;

bool IsFunction(sighandler_t handler) { return handler != SIG_DFL && handler != SIG_IGN; }

bool IsValid(int number) {
  return number > 0 && number < NSIG && (number < 32 || number >= SIGRTMIN);
}

// Removes the lowest of `wanted` from `pending`, and returns it or 0.
int TakeLowest(std::atomic<SignalBits>& pending, SignalBits wanted) {
  while (const SignalBits found = pending & wanted) {
    const int number = __builtin_ctzll(found) + 1;
    if (pending.fetch_and(~Bits(number)) & Bits(number)) return number;
  }
  return 0;
}

void ChangeRealMask(int how, SignalBits bits) {
  const sigset_t set = SetOf(bits);
  if (bits) pthread_sigmask(how, &set, nullptr);
}

}  // namespace

siginfo_t SignalFrom(pid_t sender, int number, int code) {
  siginfo_t info{};
  info.si_signo = number;
  info.si_code = code;
  info.si_pid = sender;
  info.si_uid = getuid();
  return info;
}

Signals::Signals(Listener& listener) : listener_(listener) {
  const sigset_t carriers = SetOf(Bits(InterruptingCarrier(), RestartingCarrier()));
  sigset_t mask;
  pthread_sigmask(SIG_UNBLOCK, &carriers, &mask);
  always_blocked_ = BitsOf(mask) | kHostSignals;
  // A new program ignores what its parent ignored, as under nohup.
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction real;
    if (sigaction(number, nullptr, &real) == 0 && real.sa_handler == SIG_IGN) {
      actions_[number].handler = SIG_IGN;
    }
  }
}

int Signals::SetAction(int number, const struct sigaction* action, struct sigaction* previous) {
  if (!IsValid(number) || (action && Bits(number) & kUncatchable)) return Fail(EINVAL);
  Action& own = actions_[number];
  struct sigaction before = {};
  before.sa_handler = own.handler;
  before.sa_mask = SetOf(own.mask);
  before.sa_flags = own.flags;
  if (action) {
    if (Bits(number) & kFaults && IsFunction(action->sa_handler)) RouteFault(number);
    own.mask = BitsOf(action->sa_mask);
    own.flags = action->sa_flags;
    own.handler = action->sa_handler;
    if (IsIgnored(number)) pending_ &= ~Bits(number), pending_here &= ~Bits(number);
  }
  if (previous) *previous = before;
  return 0;
}

bool Signals::IsIgnored(int number) const {
  const sighandler_t handler = HandlerOf(number);
  return is_silent_ || handler == SIG_IGN || (handler == SIG_DFL && Bits(number) & kHarmless);
}

bool Signals::IsFatal(int number) const {
  return number == kKilledSignal || (HandlerOf(number) == SIG_DFL && !IsIgnored(number));
}

bool Signals::IgnoresChildren() const {
  return is_silent_ || HandlerOf(SIGCHLD) == SIG_IGN || actions_[SIGCHLD].flags & SA_NOCLDWAIT;
}

SignalBits& Signals::Blocked() {
  static thread_local SignalBits blocked = 0;
  return blocked;
}

void Signals::SetBlocked(SignalBits blocked) {
  blocked &= ~kUncatchable;
  const SignalBits before = Blocked();
  Blocked() = blocked;
  if (pthread_self() == main_thread_) blocked_on_main_ = blocked;
  // A thread that blocks a signal expects no interruption by the host's handler for it either.
  const SignalBits mirrored = kStandard & ~always_blocked_ & ~kFaults;
  ChangeRealMask(SIG_BLOCK, blocked & ~before & mirrored);
  ChangeRealMask(SIG_UNBLOCK, before & ~blocked & mirrored);
  if (before & ~blocked) DeliverPending();
}

SignalBits Signals::Pending() const { return (pending_ | pending_here) & Blocked(); }

void Signals::Send(const siginfo_t& info) {
  const int number = info.si_signo;
  const bool is_blocked = blocked_on_main_ & Bits(number);
  if (is_silent_ || (!is_blocked && IsIgnored(number))) return;
  if (!is_blocked && IsFatal(number) && !(Bits(number) & kFaults)) return Kill(number);
  Details& details = details_[number];
  details.code = info.si_code;
  details.sender = info.si_pid;
  details.value = info.si_value.sival_ptr;
  const bool was_pending = pending_.fetch_or(Bits(number)) & Bits(number);
  changes_.Announce();
  if (pthread_self() == main_thread_) return DeliverPending();
  if (!was_pending && !(blocked_on_main_ & Bits(number))) Carry(main_thread_, number, false);
}

int Signals::SendToThread(pthread_t thread, int number) {
  if (number == 0) return pthread_kill(thread, 0);
  if (!IsValid(number)) return EINVAL;
  if (number == SIGSTOP) return EPERM;
  if (Bits(number) & kFaults) return pthread_kill(thread, number);
  if (thread != pthread_self()) return Carry(thread, number, true);
  pending_here |= Bits(number);
  DeliverPending();
  return 0;
}

int Signals::Carry(pthread_t thread, int number, bool is_for_that_thread) {
  const bool restarts = actions_[number].flags & SA_RESTART || IsIgnored(number);
  const int carrier = restarts ? RestartingCarrier() : InterruptingCarrier();
  if (is_silent_ || !IsStillCarrier(carrier)) return 0;
  const uintptr_t top = is_for_that_thread ? uintptr_t(number) << kNumberShift : 0;
  sigval value;
  value.sival_ptr = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(this) | top);
  return pthread_sigqueue(thread, carrier, value);
}

void Signals::Receive(sigval value, void* context) {
  const auto packed = reinterpret_cast<uintptr_t>(value.sival_ptr);
  auto& self = *reinterpret_cast<Signals*>(packed & ((uintptr_t{1} << kNumberShift) - 1));
  if (const int number = packed >> kNumberShift) {
    pending_here |= Bits(number);
    self.changes_.Announce();
  }
  self.DeliverPending(context);
}

bool Signals::Take(SignalBits wanted, siginfo_t& info) {
  if (const int number = TakeLowest(pending_here, wanted)) {
    info = SignalFrom(listener_.id(), number);
    return true;
  }
  const int number = TakeLowest(pending_, wanted);
  if (!number) return false;
  info = SignalFrom(details_[number].sender, number, details_[number].code);
  info.si_value.sival_ptr = details_[number].value;
  return true;
}

void Signals::DeliverPending(void* context) {
  for (siginfo_t info; Take(~Blocked(), info);) {
    const int number = info.si_signo;
    if (IsIgnored(number)) continue;
    if (!IsFatal(number)) {
      RunHandler(info, context);
      ++handled_here;
      listener_.ReportHandled();
    } else if (Bits(number) & kFaults) {
      raise(number);
    } else {
      Kill(number);
    }
  }
}

void Signals::RunHandler(siginfo_t& info, void* context) {
  Action& action = actions_[info.si_signo];
  const int flags = action.flags;
  const sighandler_t handler =
      flags & SA_RESETHAND ? action.handler.exchange(SIG_DFL) : action.handler.load();
  if (!IsFunction(handler)) return;
  ucontext_t no_context{};
  const SignalBits before = Blocked();
  Blocked() |= action.mask | (flags & SA_NODEFER ? 0 : Bits(info.si_signo));
  // As the kernel does, this passes three arguments to a handler of either kind.
  reinterpret_cast<void (*)(int, siginfo_t*, void*)>(reinterpret_cast<void*>(handler))(
      info.si_signo, &info, context ? context : &no_context);
  Blocked() = before;
  if (pthread_self() == main_thread_) blocked_on_main_ = before;
}

bool Signals::HandleFault(siginfo_t& info, void* context) {
  if (is_silent_ || !IsFunction(HandlerOf(info.si_signo))) return false;
  RunHandler(info, context);
  return true;
}

void Signals::Kill(int number) {
  listener_.ReportKilled(number);
  if (pthread_self() != main_thread_) return;
  siginfo_t info = SignalFrom(listener_.id(), kKilledSignal);
  RunHandler(info, nullptr);
}

int Signals::Wait(SignalBits wanted, siginfo_t* info, const timespec* timeout) {
  using namespace std::chrono;
  if (timeout && (timeout->tv_sec < 0 || timeout->tv_nsec < 0 || timeout->tv_nsec >= 1e9)) {
    return Fail(EINVAL);
  }
  constexpr time_t kYear = 365 * 24 * 3600;
  const timespec limit = timeout && timeout->tv_sec < kYear ? *timeout : timespec{kYear, 0};
  const auto end = steady_clock::now() + seconds(limit.tv_sec) + nanoseconds(limit.tv_nsec);
  // Blocked meanwhile, they stay pending for this thread to take.
  const SignalBits before = Blocked();
  SetBlocked(before | wanted);
  siginfo_t taken;
  int error = 0;
  for (int seen = changes_.count(); !Take(wanted, taken); seen = changes_.count()) {
    const long left = nanoseconds(end - steady_clock::now()).count();
    if (error || (left <= 0 && (error = EAGAIN))) {
      SetBlocked(before);
      return Fail(error);
    }
    const timespec rest = {left / 1'000'000'000, left % 1'000'000'000};
    if (changes_.Wait(seen, &rest) != 0 && errno == EINTR) error = EINTR;
  }
  SetBlocked(before);
  if (info) *info = taken;
  return taken.si_signo;
}

int Signals::Suspend(SignalBits blocked) {
  const sigset_t carriers = SetOf(Bits(InterruptingCarrier(), RestartingCarrier()));
  sigset_t real;
  pthread_sigmask(SIG_BLOCK, &carriers, &real);  // until the wait, so that none is missed
  const SignalBits before = Blocked();
  const unsigned handled = handled_here;
  SetBlocked(blocked);
  if (handled == handled_here) sigsuspend(&real);
  SetBlocked(before);
  pthread_sigmask(SIG_SETMASK, &real, nullptr);
  return Fail(EINTR);
}

void Signals::InstallInChild(bool keeps_handlers) const {
  for (int number = 1; number < NSIG; ++number) {
    if (Bits(number) & (kFaults | kUncatchable)) continue;
    const Action& own = actions_[number];
    struct sigaction action = {};
    action.sa_handler = own.handler;
    action.sa_mask = SetOf(own.mask);
    action.sa_flags = own.flags;
    if (IsFunction(action.sa_handler) && (!keeps_handlers || number == kKilledSignal)) action = {};
    sigaction(number, &action, nullptr);
  }
  const sigset_t mask = SetOf(Blocked());
  pthread_sigmask(SIG_SETMASK, &mask, nullptr);
}

}  // namespace torch_deploy::loader
