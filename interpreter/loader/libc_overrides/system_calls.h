// Small helpers for the replacements.
#pragma once

#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>

#include "interpreter/loader/libc_overrides/real_signals.h"

namespace torch_deploy::loader {

inline int Fail(int code) {
  errno = code;
  return -1;
}

inline pid_t ThisThread() { return syscall(SYS_gettid); }

class KeepErrno {
 public:
  KeepErrno() = default;
  KeepErrno(const KeepErrno&) = delete;
  ~KeepErrno() { errno = saved_; }

 private:
  const int saved_ = errno;
};

// Counts changes, so that a thread can wait for the next. Safe in a signal handler.
class Changes {
 public:
  int count() const { return count_; }
  void Announce() {
    ++count_;
    syscall(SYS_futex, &count_, FUTEX_WAKE_PRIVATE, INT_MAX);
  }
  // Returns 0 once the count may differ from `seen`, or -1 with EINTR or ETIMEDOUT.
  int Wait(int seen, const timespec* timeout = nullptr) {
    const long result = syscall(SYS_futex, &count_, FUTEX_WAIT_PRIVATE, seen, timeout);
    return result == 0 || errno == EAGAIN ? 0 : -1;
  }

 private:
  std::atomic<int> count_ = 0;
};

// As pthread_create(), for a thread that runs no private code and blocks all but faults.
inline int StartHelper(pthread_t* thread, void* (*function)(void*), void* argument) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 1 << 20);
  const sigset_t all = SetOf(~kFaults);
  sigset_t before;
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int error = pthread_create(thread, &attributes, function, argument);
  // A program's thread-local variables are part of each stack, and may not fit.
  if (error == EINVAL) error = pthread_create(thread, nullptr, function, argument);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  pthread_attr_destroy(&attributes);
  return error;
}

}  // namespace torch_deploy::loader
