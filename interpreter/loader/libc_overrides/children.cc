#include "interpreter/loader/libc_overrides/children.h"

#include <fcntl.h>
#include <pthread.h>
#include <pty.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utmp.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>

#include "interpreter/loader/elf/processor.h"
#include "interpreter/loader/libc_overrides/descriptors.h"
#include "interpreter/loader/libc_overrides/file_locks.h"
#include "interpreter/loader/libc_overrides/parent_signals.h"
#include "interpreter/loader/libc_overrides/process_state.h"
#include "interpreter/loader/linking/library.h"

// vfork() returns twice on one stack, so its wrapper can have no frame. It keeps its return address
// in a thread-local variable instead.
TORCH_DEPLOY_ASSEMBLY_FUNCTION(torch_deploy_vfork,
                               TORCH_DEPLOY_VFORK_CODE(torch_deploy_before_vfork,
                                                       torch_deploy_after_vfork));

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

// Makes real what the namespace had in place of the process's.
void BecomeProcess(const ProcessState& state, bool keeps_handlers) {
  state.streams.InstallInChild();
  state.limits.InstallInChild();
  state.signals.InstallInChild(keeps_handlers);
}

void Adopt(ProcessState& state, pid_t child) {
  NoteParent(state, child);
  state.children.Add(child);
}

// Between these two, no signal gets in. It could find the child with the host's handlers.
struct Forking {
  void Begin(Caller caller) {
    state = caller.state().IsInHost() ? &caller.state() : nullptr;
    const sigset_t all = SetOf(~kFaults);
    if (state) pthread_sigmask(SIG_BLOCK, &all, &mask);
  }

  pid_t Finish(pid_t child, bool keeps_handlers) const {
    if (!state) return child;
    const KeepErrno scope;
    if (child == 0) return BecomeProcess(*state, keeps_handlers), 0;
    if (child > 0) Adopt(*state, child);
    pthread_sigmask(SIG_SETMASK, &mask, nullptr);
    return child;
  }

  ProcessState* state;
  sigset_t mask;
};

pid_t Fork(Caller caller) {
  Forking forking;
  forking.Begin(caller);
  return forking.Finish(fork(), true);
}

pid_t Forkpty(Caller caller, int* master, char* name, const termios* modes, const winsize* size) {
  int terminal;
  if (openpty(master, &terminal, name, modes, size) != 0) return -1;
  const pid_t child = Fork(caller);
  if (child == 0) {
    close(*master);
    if (login_tty(terminal) != 0) _exit(1);
    return 0;
  }
  const KeepErrno scope;
  close(terminal);
  child < 0 ? close(*master) : NoteOpened(caller.state(), *master);
  return child;
}

thread_local Forking vforking;
thread_local void* after_vfork;

// Returned in rax and rdx.
struct VforkResult {
  long child;
  void* return_address;
};

// In the host, it would replace the host.
template <auto Function, class... Arguments>
int Exec(Caller caller, Arguments... arguments) {
  return caller.state().IsInHost() ? Fail(EPERM) : Function(arguments...);
}

int Execv(Caller caller, const char* path, Strings arguments) {
  return Exec<execve>(caller, path, arguments, VariablesOf(caller));
}

int Execve(Caller caller, const char* path, Strings arguments, Strings variables) {
  return Exec<execve>(caller, path, arguments, variables);
}

int Execvpe(Caller caller, const char* name, Strings arguments, Strings variables) {
  return Exec<execvpe>(caller, Program(caller, name).path(), arguments, variables);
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

// The actions begin with the namespace's own redirections.
int InitActions(Caller caller, posix_spawn_file_actions_t* actions) {
  int error = posix_spawn_file_actions_init(actions);
  for (int standard = 0; !error && IsStandard(standard); ++standard) {
    const int real = caller.state().streams.Real(standard);
    if (real != standard) error = posix_spawn_file_actions_adddup2(actions, real, standard);
  }
  return error;
}

int Spawn(Caller caller, pid_t* child, const char* program,
          const posix_spawn_file_actions_t* actions, const posix_spawnattr_t* given,
          Strings arguments, Strings variables) {
  ProcessState& state = caller.state();
  if (!state.IsInHost()) return posix_spawn(child, program, actions, given, arguments, variables);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  if (given) attributes = *given;
  short flags;
  posix_spawnattr_getflags(&attributes, &flags);
  const sigset_t mask = SetOf(Signals::Blocked());
  if (!(flags & POSIX_SPAWN_SETSIGMASK)) posix_spawnattr_setsigmask(&attributes, &mask);
  posix_spawnattr_setflags(&attributes, flags | POSIX_SPAWN_SETSIGMASK);
  posix_spawn_file_actions_t redirections;
  pid_t started;
  int error = InitActions(caller, &redirections);
  if (!actions) actions = &redirections;
  if (!error) error = posix_spawn(&started, program, actions, &attributes, arguments, variables);
  posix_spawn_file_actions_destroy(&redirections);
  if (error) return error;
  Adopt(state, started);
  if (child) *child = started;
  return 0;
}

int SpawnFromPath(Caller caller, pid_t* child, const char* name,
                  const posix_spawn_file_actions_t* actions, const posix_spawnattr_t* attributes,
                  Strings arguments, Strings variables) {
  return Spawn(caller, child, Program(caller, name).path(), actions, attributes, arguments,
               variables);
}

// Returns the child, or -1 with errno. posix_spawn() could not hand down limits or ignored signals.
// If `from` is given, it becomes the child's descriptor `to`.
pid_t StartShell(Caller caller, const char* command, int from = -1, int to = -1) {
  const char* const arguments[] = {"sh", "-c", command, nullptr};
  Forking forking;
  forking.Begin(caller);
  const pid_t child = vfork();
  if (child != 0) return forking.Finish(child, false);
  forking.Finish(0, false);
  if (from >= 0) dup2(from, to);
  execve("/bin/sh", const_cast<Strings>(arguments), VariablesOf(caller));
  _exit(127);
}

int StatusOf(Caller caller, pid_t child) {
  int status;
  while (Waitpid(caller, child, &status, 0) < 0) {
    if (errno != EINTR) return -1;
  }
  return status;
}

// The C library's has the whole process ignore Ctrl-C while it waits.
int System(Caller caller, const char* command) {
  if (!command) return system(command);
  if (!caller.state().IsInHost()) {
    environ = caller.state().environment.entries();
    return system(command);
  }
  const pid_t child = StartShell(caller, command);
  return child < 0 ? W_EXITCODE(127, 0) : StatusOf(caller, child);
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
  const int standard = reads ? STDOUT_FILENO : STDIN_FILENO;
  const pid_t child = StartShell(caller, command, theirs.number(), standard);
  FILE* const stream = child < 0 ? nullptr : fdopen(ours.number(), reads ? "r" : "w");
  if (!stream) return nullptr;
  NoteStream(NoteOpened(caller.state(), ours.number()), stream);
  ours.Release();
  const std::lock_guard lock(LoaderMutex());
  Piped()[stream] = child;
  return stream;
}

int Pclose(Caller caller, FILE* stream) {
  std::unique_lock lock(LoaderMutex());
  const auto entry = Piped().extract(stream);
  lock.unlock();
  if (!entry) return pclose(stream);
  CloseFile(caller.state(), stream);
  return StatusOf(caller, entry.mapped());
}

}  // namespace

extern "C" [[gnu::used, gnu::visibility("hidden")]] void torch_deploy_before_vfork(
    Caller caller, void* return_address) {
  vforking.Begin(caller);
  after_vfork = return_address;
}

extern "C" [[gnu::used, gnu::visibility("hidden")]] VforkResult torch_deploy_after_vfork(
    pid_t child) {
  void* const return_address = after_vfork;
  return {vforking.Finish(child, false), return_address};
}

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
          {"posix_spawn_file_actions_init", AddressOf(InitActions)},
          {"posix_spawnp", AddressOf(SpawnFromPath)},
          {"system", AddressOf(System)},
          {"vfork", AddressOf(torch_deploy_vfork)}};
}

}  // namespace torch_deploy::loader
