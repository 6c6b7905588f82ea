#include "interpreter/loader/libc_overrides/timers.h"

#include <sys/time.h>

#include <algorithm>
#include <utility>

#include "interpreter/loader/libc_overrides/process_state.h"

namespace torch_deploy::loader {
namespace {

int CreateTimer(Caller caller, clockid_t clock, sigevent* given, timer_t* timer) {
  ProcessState& state = caller.state();
  if (!state.IsInHost()) return timer_create(clock, given, timer);
  sigevent event = {};
  event.sigev_signo = SIGALRM;
  if (given) event = *given;
  if (event.sigev_notify == SIGEV_SIGNAL || event.sigev_notify == SIGEV_THREAD_ID) {
    if (event.sigev_signo <= 0 || event.sigev_signo >= NSIG) return Fail(EINVAL);
    event.sigev_value.sival_int = std::exchange(event.sigev_signo, InterruptingCarrier());
    event.sigev_notify = SIGEV_THREAD_ID;
    event._sigev_un._tid = state.pid();
  }
  // The kernel has no clock for a group of threads.
  if (clock == CLOCK_PROCESS_CPUTIME_ID) clock = ClockOfThread(state.main_thread);
  const std::lock_guard lock(state.timers.mutex);
  if (state.timers.is_closed) return Fail(EAGAIN);
  if (timer_create(clock, &event, timer) != 0) return -1;
  state.timers.all.insert(*timer);
  return 0;
}

int DeleteTimer(Caller caller, timer_t timer) {
  if (!caller.state().IsInHost()) return timer_delete(timer);
  Timers& timers = caller.state().timers;
  const std::lock_guard lock(timers.mutex);
  return timers.all.erase(timer) ? timer_delete(timer) : Fail(EINVAL);
}

timespec Exact(timeval time) { return {time.tv_sec, time.tv_usec * 1000}; }

// A timer that is running never reads as zero.
timeval Rounded(timespec time) {
  const bool is_nearly_due = time.tv_sec == 0 && time.tv_nsec > 0 && time.tv_nsec < 1000;
  return {time.tv_sec, is_nearly_due ? 1 : time.tv_nsec / 1000};
}

// With no `value`, it only reads the timer.
int UseInterval(Caller caller, int which, const itimerval* value, itimerval* previous) {
  if (which != ITIMER_REAL && which != ITIMER_VIRTUAL && which != ITIMER_PROF) return Fail(EINVAL);
  Timers& timers = caller.state().timers;
  const std::lock_guard lock(timers.mutex);
  if (!timers.intervals.count(which)) {
    sigevent event = {};
    event.sigev_signo = which == ITIMER_REAL ? SIGALRM : which == ITIMER_PROF ? SIGPROF : SIGVTALRM;
    const clockid_t clock = which == ITIMER_REAL ? CLOCK_MONOTONIC : CLOCK_PROCESS_CPUTIME_ID;
    timer_t timer;
    if (CreateTimer(caller, clock, &event, &timer) != 0) return -1;
    timers.intervals[which] = timer;
  }
  const timer_t timer = timers.intervals[which];
  itimerspec wanted = {}, before;
  if (value) wanted = {Exact(value->it_interval), Exact(value->it_value)};
  if (value ? timer_settime(timer, 0, &wanted, &before) : timer_gettime(timer, &before)) return -1;
  if (previous) *previous = {Rounded(before.it_interval), Rounded(before.it_value)};
  return 0;
}

int Setitimer(Caller caller, __itimer_which which, const itimerval* value, itimerval* previous) {
  if (!caller.state().IsInHost()) return setitimer(which, value, previous);
  const itimerval off = {};
  return UseInterval(caller, which, value ? value : &off, previous);
}

int Getitimer(Caller caller, __itimer_which which, itimerval* value) {
  if (!caller.state().IsInHost()) return getitimer(which, value);
  return UseInterval(caller, which, nullptr, value);
}

unsigned Alarm(Caller caller, unsigned seconds) {
  itimerval value = {{}, {seconds, 0}}, before = {};
  Setitimer(caller, ITIMER_REAL, &value, &before);
  const auto [whole, part] = before.it_value;
  return whole + (part >= 500'000 || (whole == 0 && part > 0));
}

useconds_t Ualarm(Caller caller, useconds_t first, useconds_t interval) {
  itimerval value = {{0, interval}, {0, first}}, before;
  if (Setitimer(caller, ITIMER_REAL, &value, &before) != 0) return -1;
  return before.it_value.tv_sec * 1'000'000 + before.it_value.tv_usec;
}

}  // namespace

void Timers::DeleteAll() {
  const std::lock_guard lock(mutex);
  is_closed = true;
  intervals.clear();
  for (const timer_t timer : std::exchange(all, {})) timer_delete(timer);
}

Replacements TimerReplacements() {
  return {{"alarm", AddressOf(Alarm)},
          {"getitimer", AddressOf(Getitimer)},
          {"setitimer", AddressOf(Setitimer)},
          {"timer_create", AddressOf(CreateTimer)},
          {"timer_delete", AddressOf(DeleteTimer)},
          {"ualarm", AddressOf(Ualarm)}};
}

}  // namespace torch_deploy::loader
