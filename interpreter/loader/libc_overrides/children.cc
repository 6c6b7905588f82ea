#include "interpreter/loader/libc_overrides/children.h"

#include <pthread.h>
#include <pty.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "interpreter/loader/libc_overrides/signals.h"

namespace torch_deploy::loader {
namespace {

pid_t ReleasedInChild(bool was_in_host, pid_t child) {
  if (child == 0 && was_in_host) ReleaseHostSignals();
  return child;
}

pid_t Fork() {
  const bool was_in_host = IsInHost();
  return ReleasedInChild(was_in_host, fork());
}

pid_t Forkpty(int* master, char* name, const termios* modes, const winsize* size) {
  const bool was_in_host = IsInHost();
  return ReleasedInChild(was_in_host, forkpty(master, name, modes, size));
}

// In the host: lets its signals in on this thread for a moment, for a program to inherit.
class OpenMask {
 public:
  OpenMask() {
    // A broken pipe has left its signal pending.
    sigset_t stale;
    sigemptyset(&stale);
    for (int number : {SIGPIPE, SIGXFSZ}) sigaddset(&stale, number);
    for (const timespec no_wait{}; sigtimedwait(&stale, nullptr, &no_wait) > 0;) {
    }
    const sigset_t mask = MaskForChildren();
    pthread_sigmask(SIG_SETMASK, &mask, &before_);
  }
  OpenMask(const OpenMask&) = delete;
  ~OpenMask() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_;
};

// Mostly called after vfork(), which cannot be wrapped.
template <auto Function, class... Arguments>
int Exec(Arguments... arguments) {
  if (IsInHost()) {
    const OpenMask mask;
    return Function(arguments...);
  }
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  if (sigismember(&blocked, SIGPIPE)) ReleaseHostSignals();  // unless Fork() has done that
  return Function(arguments...);
}

template <auto Function>
int Spawn(pid_t* child, const char* program, const posix_spawn_file_actions_t* actions,
          const posix_spawnattr_t* given, char* const* arguments, char* const* environment) {
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  if (given) attributes = *given;
  short flags;
  posix_spawnattr_getflags(&attributes, &flags);
  if (IsInHost() && !(flags & POSIX_SPAWN_SETSIGMASK)) {
    const sigset_t mask = MaskForChildren();
    posix_spawnattr_setsigmask(&attributes, &mask);
    posix_spawnattr_setflags(&attributes, flags | POSIX_SPAWN_SETSIGMASK);
  }
  return Function(child, program, actions, &attributes, arguments, environment);
}

// The C library's has the whole process ignore Ctrl-C while it waits.
int System(const char* command) {
  if (!command || !IsInHost()) return system(command);
  const char* arguments[] = {"sh", "-c", command, nullptr};
  pid_t child;
  if (const int error = Spawn<posix_spawn>(&child, "/bin/sh", nullptr, nullptr,
                                           const_cast<char**>(arguments), environ)) {
    errno = error;
    return W_EXITCODE(127, 0);
  }
  int status;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) return -1;
  }
  return status;
}

FILE* Popen(const char* command, const char* mode) {
  if (!IsInHost()) return popen(command, mode);
  const OpenMask mask;
  return popen(command, mode);
}

}  // namespace

Replacements ChildReplacements() {
  using Strings = char* const*;
  return {{"execv", AddressOf(Exec<execv, const char*, Strings>)},
          {"execve", AddressOf(Exec<execve, const char*, Strings, Strings>)},
          {"execvp", AddressOf(Exec<execvp, const char*, Strings>)},
          {"execvpe", AddressOf(Exec<execvpe, const char*, Strings, Strings>)},
          {"fexecve", AddressOf(Exec<fexecve, int, Strings, Strings>)},
          {"fork", AddressOf(Fork)},
          {"forkpty", AddressOf(Forkpty)},
          {"popen", AddressOf(Popen)},
          {"posix_spawn", AddressOf(Spawn<posix_spawn>)},
          {"posix_spawnp", AddressOf(Spawn<posix_spawnp>)},
          {"system", AddressOf(System)}};
}

}  // namespace torch_deploy::loader
