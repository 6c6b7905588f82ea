#pragma once

#include <signal.h>
#include <time.h>

#include <map>
#include <mutex>
#include <set>

#include "interpreter/loader/libc_overrides/caller.h"

namespace torch_deploy::loader {

// A namespace's timers. Each is a POSIX timer that tells its listener which signal is due.
struct Timers {
  // No more can be made after this.
  void DeleteAll();

  std::recursive_mutex mutex;
  bool is_closed = false;
  std::set<timer_t> all;
  // Those of them that stand for ITIMER_REAL and its kin.
  std::map<int, timer_t> intervals;
};

// For alarm, setitimer, timer_create and their kin.
Replacements TimerReplacements();

}  // namespace torch_deploy::loader
