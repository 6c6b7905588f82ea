// What the C library keeps in variables of its own between calls.
#pragma once

#include <syslog.h>

#include <atomic>
#include <cstdlib>
#include <mutex>

#include "interpreter/loader/libc_overrides/caller.h"

namespace torch_deploy::loader {

struct HiddenState {
  HiddenState();

  // Of rand() and random().
  std::mutex random_mutex;
  random_data random = {};
  alignas(int32_t) char random_table[128];
  // Of drand48() and its kin.
  drand48_data random48 = {};

  // As given to openlog() and setlogmask().
  char log_name[64] = {};
  std::atomic<int> log_facility = LOG_USER;
  std::atomic<int> log_mask = LOG_UPTO(LOG_DEBUG);
};

// For rand and its kin, openlog, and the functions that return a static result or walk a database.
Replacements HiddenStateReplacements();
// For syslog itself, which takes floating-point arguments and so needs direct replacements.
Replacements SyslogReplacements();

}  // namespace torch_deploy::loader
