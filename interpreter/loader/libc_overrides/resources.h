// A namespace's processor time and resource limits.
#pragma once

#include <sys/resource.h>
#include <sys/times.h>
#include <time.h>

#include <mutex>
#include <set>

#include "interpreter/loader/libc_overrides/caller.h"
#include "interpreter/loader/libc_overrides/system_calls.h"

namespace torch_deploy::loader {

// As pthread_getcpuclockid(), by the kernel's id for the thread.
clockid_t ClockOfThread(pid_t thread);
// As times(), in the host's process.
tms TicksOf(ProcessState& state);

// The sum over a namespace's threads, of which the one that makes it is the first.
class ProcessorTime {
 public:
  struct Nanoseconds {
    long all = 0;
    long user = 0;
  };

  // While it lives, this thread's time counts.
  class Thread {
   public:
    explicit Thread(ProcessorTime& time);
    Thread(const Thread&) = delete;
    ~Thread();

   private:
    ProcessorTime* const time_;
  };

  Nanoseconds Read();

 private:
  const pid_t host_ = getpid();
  std::recursive_mutex mutex_;
  std::set<pid_t> running_ = {ThisThread()};
  Nanoseconds ended_;
};

// The kernel enforces a limit on the whole process. So a namespace may raise the real one and never
// lowers it, but reads back, and hands to its children, what it has set.
class Limits {
 public:
  Limits();

  // As prlimit().
  int Change(int resource, const rlimit* wanted, rlimit* previous);
  void InstallInChild() const;

 private:
  struct Limit {
    rlim_t at_start;
    bool is_own = false;
    rlimit own;
  };
  Limit limits_[RLIM_NLIMITS];
};

// For clock, times, getrusage, setrlimit and their kin.
Replacements ResourceReplacements();

}  // namespace torch_deploy::loader
