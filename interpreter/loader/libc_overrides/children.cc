#include "interpreter/loader/libc_overrides/children.h"

#include <fcntl.h>
#include <pthread.h>
#include <pty.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>

#include "interpreter/loader/libc_overrides/process_state.h"
#include "interpreter/loader/libc_overrides/signals.h"
#include "interpreter/loader/linking/library.h"

namespace torch_deploy::loader {
namespace {

using Strings = char* const*;

Strings VariablesOf(Caller caller) { return caller.state().environment.entries(); }

// Where the caller's PATH has a program. It allocates nothing, and so is safe after vfork().
class Program {
 public:
  Program(Caller caller, const char* name) : path_(name) {
    if (strchr(name, '/')) return;
    bool is_forbidden = false;
    const char* folder = caller.state().environment.Get("PATH");
    for (folder = folder ? folder : "/bin:/usr/bin";; ++folder) {
      const int size = strcspn(folder, ":");
      snprintf(found_, sizeof found_, "%.*s/%s", std::max(size, 1), size ? folder : ".", name);
      if (struct stat status; stat(found_, &status) == 0 && S_ISREG(status.st_mode)) {
        path_ = found_;
        if (eaccess(found_, X_OK) == 0) return;
        is_forbidden = true;
      }
      if (!*(folder += size)) break;
    }
    path_ = is_forbidden ? "/" : "";  // To run these fails with EACCES, and with ENOENT.
  }

  const char* path() const { return path_; }

 private:
  const char* path_;
  char found_[PATH_MAX];
};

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

int Execv(Caller caller, const char* path, Strings arguments) {
  return Exec<execve>(path, arguments, VariablesOf(caller));
}

int Execve(Caller, const char* path, Strings arguments, Strings variables) {
  return Exec<execve>(path, arguments, variables);
}

int Execvpe(Caller caller, const char* name, Strings arguments, Strings variables) {
  return Exec<execvpe>(Program(caller, name).path(), arguments, variables);
}

int Execvp(Caller caller, const char* name, Strings arguments) {
  return Execvpe(caller, name, arguments, VariablesOf(caller));
}

// execl() and its kin, whose arguments end with a null.
template <auto Function, bool kVariablesFollow>
int ExecList(Caller caller, const char* program, char* first, ...) {
  va_list rest;
  size_t count = 1;
  va_start(rest, first);
  for (const char* each = first; each; each = va_arg(rest, char*)) ++count;
  va_end(rest);
  char** const arguments = static_cast<char**>(alloca(count * sizeof(char*)));
  va_start(rest, first);
  for (size_t index = 0; index < count; ++index) {
    arguments[index] = index == 0 ? first : va_arg(rest, char*);
  }
  const Strings variables = kVariablesFollow ? va_arg(rest, Strings) : VariablesOf(caller);
  va_end(rest);
  return Function(caller, program, arguments, variables);
}

int Spawn(pid_t* child, const char* program, const posix_spawn_file_actions_t* actions,
          const posix_spawnattr_t* given, Strings arguments, Strings variables) {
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
  return posix_spawn(child, program, actions, &attributes, arguments, variables);
}

int SpawnFromPath(Caller caller, pid_t* child, const char* name,
                  const posix_spawn_file_actions_t* actions, const posix_spawnattr_t* attributes,
                  Strings arguments, Strings variables) {
  return Spawn(child, Program(caller, name).path(), actions, attributes, arguments, variables);
}

// Returns the child, or -1 with errno.
pid_t StartShell(Caller caller, const char* command, const posix_spawn_file_actions_t* actions) {
  const char* arguments[] = {"sh", "-c", command, nullptr};
  pid_t child;
  errno = Spawn(&child, "/bin/sh", actions, nullptr, const_cast<char**>(arguments),
                VariablesOf(caller));
  return errno ? -1 : child;
}

int StatusOf(pid_t child) {
  int status;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) return -1;
  }
  return status;
}

// The C library's has the whole process ignore Ctrl-C while it waits.
int System(Caller caller, const char* command) {
  if (!command) return system(command);
  if (!IsInHost()) {
    environ = caller.state().environment.entries();
    return system(command);
  }
  const pid_t child = StartShell(caller, command, nullptr);
  return child < 0 ? W_EXITCODE(127, 0) : StatusOf(child);
}

// The children of Popen(). Use under LoaderMutex().
std::map<FILE*, pid_t>& Piped() {
  static auto& children = *new std::map<FILE*, pid_t>;
  return children;
}

FILE* Popen(Caller caller, const char* command, const char* mode) {
  const bool reads = strchr(mode, 'r'), writes = strchr(mode, 'w');
  errno = EINVAL;
  int ends[2];
  if (reads == writes || pipe2(ends, O_CLOEXEC) != 0) return nullptr;
  Descriptor ours(ends[writes]), theirs(ends[reads]);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, theirs.number(), reads ? STDOUT_FILENO : STDIN_FILENO);
  const pid_t child = StartShell(caller, command, &actions);
  posix_spawn_file_actions_destroy(&actions);
  FILE* const stream = child < 0 ? nullptr : fdopen(ours.number(), reads ? "r" : "w");
  if (!stream) return nullptr;
  ours.Release();
  const std::lock_guard lock(LoaderMutex());
  Piped()[stream] = child;
  return stream;
}

int Pclose(FILE* stream) {
  std::unique_lock lock(LoaderMutex());
  const auto entry = Piped().extract(stream);
  lock.unlock();
  if (!entry) return pclose(stream);
  fclose(stream);
  return StatusOf(entry.mapped());
}

}  // namespace

Replacements ChildReplacements() {
  return {{"execl", AddressOf(ExecList<Execve, false>)},
          {"execle", AddressOf(ExecList<Execve, true>)},
          {"execlp", AddressOf(ExecList<Execvpe, false>)},
          {"execv", AddressOf(Execv)},
          {"execve", AddressOf(Execve)},
          {"execvp", AddressOf(Execvp)},
          {"execvpe", AddressOf(Execvpe)},
          {"fexecve", AddressOf(Exec<fexecve, int, Strings, Strings>)},
          {"fork", AddressOf(Fork)},
          {"forkpty", AddressOf(Forkpty)},
          {"pclose", AddressOf(Pclose)},
          {"popen", AddressOf(Popen)},
          {"posix_spawn", AddressOf(Spawn)},
          {"posix_spawnp", AddressOf(SpawnFromPath)},
          {"system", AddressOf(System)}};
}

}  // namespace torch_deploy::loader
