#include "interpreter/loader/libc_overrides/resources.h"

#include <algorithm>

#include "interpreter/loader/libc_overrides/process_state.h"

namespace torch_deploy::loader {
namespace {

constexpr long kBillion = 1'000'000'000;

// The kernel's clocks of a thread: the ticks in all, those in user mode, and the exact time.
enum Measure { kTicks = 0, kUserTicks = 1, kExact = 2 };

clockid_t ClockOf(pid_t thread, Measure measure) {
  constexpr unsigned kPerThread = 4;
  return ~unsigned(thread) << 3 | kPerThread | measure;
}

long ReadClock(pid_t thread, Measure measure) {
  timespec time = {};
  clock_gettime(ClockOf(thread, measure), &time);
  return time.tv_sec * kBillion + time.tv_nsec;
}

// As the kernel does, this divides the exact time by where the ticks fell.
void AddThread(pid_t thread, ProcessorTime::Nanoseconds& sum) {
  const long user_ticks = ReadClock(thread, kUserTicks), ticks = ReadClock(thread, kTicks);
  const long all = ReadClock(thread, kExact);
  sum.all += all;
  sum.user += ticks ? all * (double(user_ticks) / ticks) : all;
}

timeval TimeOf(long nanoseconds) { return {nanoseconds / kBillion, nanoseconds % kBillion / 1000}; }

int ClockGettime(Caller caller, clockid_t clock, timespec* time) {
  if (clock != CLOCK_PROCESS_CPUTIME_ID || !caller.state().IsInHost()) {
    return clock_gettime(clock, time);
  }
  const long all = caller.state().processor_time.Read().all;
  *time = {all / kBillion, all % kBillion};
  return 0;
}

clock_t Clock(Caller caller) {
  timespec time;
  ClockGettime(caller, CLOCK_PROCESS_CPUTIME_ID, &time);
  return time.tv_sec * CLOCKS_PER_SEC + time.tv_nsec / (kBillion / CLOCKS_PER_SEC);
}

rusage WithOwnTimes(ProcessState& state, rusage usage) {
  const auto [all, user] = state.processor_time.Read();
  usage.ru_utime = TimeOf(user);
  usage.ru_stime = TimeOf(all - user);
  return usage;
}

int Getrusage(Caller caller, __rusage_who who, rusage* usage) {
  ProcessState& state = caller.state();
  if (getrusage(who, usage) != 0) return -1;
  if (who == RUSAGE_CHILDREN && state.IsInHost()) *usage = state.children.Usage();
  if (who == RUSAGE_SELF && state.IsInHost()) *usage = WithOwnTimes(state, *usage);
  return 0;
}

clock_t Times(Caller caller, tms* counts) {
  const clock_t now = times(counts);
  if (counts && caller.state().IsInHost()) *counts = TicksOf(caller.state());
  return now;
}

int Prlimit(Caller caller, pid_t pid, __rlimit_resource resource, const rlimit* wanted,
            rlimit* previous) {
  ProcessState& state = caller.state();
  // A crash ends the whole process, so the size of its core file is the process's matter.
  const bool is_own = (pid == 0 || pid == state.pid()) && resource != RLIMIT_CORE;
  if (!is_own || !state.IsInHost()) return prlimit(pid, resource, wanted, previous);
  return state.limits.Change(resource, wanted, previous);
}

int Getrlimit(Caller caller, __rlimit_resource resource, rlimit* limit) {
  return Prlimit(caller, 0, resource, nullptr, limit);
}

int Setrlimit(Caller caller, __rlimit_resource resource, const rlimit* limit) {
  return Prlimit(caller, 0, resource, limit, nullptr);
}

}  // namespace

clockid_t ClockOfThread(pid_t thread) { return ClockOf(thread, kExact); }

tms TicksOf(ProcessState& state) {
  const auto ticks = [rate = sysconf(_SC_CLK_TCK)](timeval time) {
    return time.tv_sec * rate + time.tv_usec * rate / 1'000'000;
  };
  const rusage own = WithOwnTimes(state, {}), children = state.children.Usage();
  return {ticks(own.ru_utime), ticks(own.ru_stime), ticks(children.ru_utime),
          ticks(children.ru_stime)};
}

// In a child the mutex may be held for good, and the kernel keeps the time.
ProcessorTime::Thread::Thread(ProcessorTime& time)
    : time_(getpid() == time.host_ ? &time : nullptr) {
  if (!time_) return;
  const std::lock_guard lock(time_->mutex_);
  time_->running_.insert(ThisThread());
}

ProcessorTime::Thread::~Thread() {
  if (!time_ || getpid() != time_->host_) return;
  const std::lock_guard lock(time_->mutex_);
  time_->running_.erase(ThisThread());
  AddThread(ThisThread(), time_->ended_);
}

ProcessorTime::Nanoseconds ProcessorTime::Read() {
  const std::lock_guard lock(mutex_);
  Nanoseconds sum = ended_;
  for (const pid_t thread : running_) AddThread(thread, sum);
  return sum;
}

Limits::Limits() {
  for (int resource = 0; resource < RLIM_NLIMITS; ++resource) {
    getrlimit(__rlimit_resource(resource), &limits_[resource].own);
    limits_[resource].at_start = limits_[resource].own.rlim_cur;
  }
}

int Limits::Change(int resource, const rlimit* wanted, rlimit* previous) {
  rlimit real;
  if (getrlimit(__rlimit_resource(resource), &real) != 0) return -1;
  if (resource >= RLIM_NLIMITS) return Fail(EINVAL);
  Limit& limit = limits_[resource];
  const rlimit before = limit.is_own ? limit.own : real;
  if (wanted) {
    if (wanted->rlim_cur > wanted->rlim_max) return Fail(EINVAL);
    // Code that sets the number of files wants that many at least. Other limits are set to be hit.
    const bool is_lower = wanted->rlim_cur < std::min(limit.at_start, real.rlim_cur);
    if (is_lower && resource != RLIMIT_NOFILE) return Fail(EPERM);
    const rlimit raised = {std::max(real.rlim_cur, wanted->rlim_cur),
                           std::max(real.rlim_max, wanted->rlim_max)};
    if (setrlimit(__rlimit_resource(resource), &raised) != 0) return -1;
    limit.own = *wanted;
    limit.is_own = true;
  }
  if (previous) *previous = before;
  return 0;
}

void Limits::InstallInChild() const {
  for (int resource = 0; resource < RLIM_NLIMITS; ++resource) {
    if (limits_[resource].is_own) setrlimit(__rlimit_resource(resource), &limits_[resource].own);
  }
}

Replacements ResourceReplacements() {
  return {{"clock", AddressOf(Clock)},           {"clock_gettime", AddressOf(ClockGettime)},
          {"getrlimit", AddressOf(Getrlimit)},   {"getrlimit64", AddressOf(Getrlimit)},
          {"getrusage", AddressOf(Getrusage)},   {"prlimit", AddressOf(Prlimit)},
          {"prlimit64", AddressOf(Prlimit)},     {"setrlimit", AddressOf(Setrlimit)},
          {"setrlimit64", AddressOf(Setrlimit)}, {"times", AddressOf(Times)}};
}

}  // namespace torch_deploy::loader
