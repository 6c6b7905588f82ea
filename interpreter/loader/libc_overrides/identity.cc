#include "interpreter/loader/libc_overrides/identity.h"

#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>
#include <utmp.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

#include "interpreter/loader/elf/descriptor.h"
#include "interpreter/loader/libc_overrides/process_state.h"
#include "interpreter/loader/linking/instance.h"

namespace torch_deploy::loader {
namespace {

pid_t Getppid(Caller caller) {
  const ProcessState& state = caller.state();
  if (state.IsInHost()) return state.host;
  const pid_t real = getppid();
  return real == state.host ? state.pid() : real;
}

// Linux schedules threads, and takes a pid to mean the main one.
pid_t ThreadOf(pid_t pid) {
  const ProcessState* const state = ProcessState::WithPid(pid);
  return state ? state->main_thread : pid;
}

template <auto Function, class... Arguments>
int OnMainThread(pid_t pid, Arguments... arguments) {
  return Function(ThreadOf(pid), arguments...);
}

template <auto Function, class... Arguments>
int Priority(int kind, id_t id, Arguments... arguments) {
  return Function(__priority_which_t(kind), kind == PRIO_PROCESS ? ThreadOf(id) : id, arguments...);
}

template <auto Function, class... Arguments>
int OnlyInChild(Caller caller, Arguments... arguments) {
  return caller.state().IsInHost() ? Fail(EPERM) : Function(arguments...);
}

int Setpgid(Caller caller, pid_t pid, pid_t group) {
  const ProcessState& state = caller.state();
  const bool is_own = pid == 0 || pid == state.pid();
  if (!is_own || !state.IsInHost()) return setpgid(pid, group);
  return group == getpgrp() ? 0 : Fail(EPERM);
}

// A server that drops its privileges does that whether or not it has any.
template <auto Function, auto GetAll, class... Ids>
int SetIds(Caller caller, Ids... ids) {
  if (!caller.state().IsInHost()) return Function(ids...);
  id_t real, effective, saved;
  GetAll(&real, &effective, &saved);
  const bool keeps =
      ((ids == id_t(-1) || (ids == real && ids == effective && ids == saved)) && ...);
  return keeps ? 0 : Fail(EPERM);
}

// A namespace does end with its parent. Linux would send the signal to the host, when the host's
// own parent ends.
int Prctl(Caller caller, int option, long a, long b, long c, long d) {
  return option == PR_SET_PDEATHSIG && caller.state().IsInHost() ? 0 : prctl(option, a, b, c, d);
}

// The caller cannot be stopped safely in the middle of native code. As a crash, this is at least
// reported, and the host does not seem to have finished.
template <auto Function>
void Exit(Caller caller, int status) {
  if (!caller.state().IsInHost()) Function(status);
  fflush(stdout);
  dprintf(STDERR_FILENO, "torch_deploy: %s has called exit(%d) in an interpreter.\n",
          caller.instance().found.path.c_str(), status);
  abort();
}

// Replaces what lies between `start` and the next space or line break.
void ReplaceNumber(std::string& text, size_t start, long number) {
  text.replace(start, text.find_first_of(" \n", start) - start, std::to_string(number));
}

// In /proc/PID/stat, by its number in proc(5). The second is a name, which may have spaces.
void ReplaceField(std::string& stat, int field, long number) {
  size_t start = stat.rfind(") ") + 2;
  for (int passed = 3; passed < field; ++passed) start = stat.find(' ', start) + 1;
  ReplaceNumber(stat, start, number);
}

// In /proc/PID/status.
void ReplaceLine(std::string& status, std::string_view label, long number) {
  ReplaceNumber(status, status.find(label) + label.size(), number);
}

}  // namespace

pid_t Getpid(Caller caller) {
  const pid_t real = getpid();
  // CUDA's runtime, which many wheels link statically, checks that the driver has the same pid.
  if (real != caller.state().host || caller.instance().has_opened_gpu_driver) return real;
  return caller.state().pid();
}

int OpenProcessFile(const char* path, int flags) {
  int pid, length = 0;
  if (!path || strncmp(path, "/proc/", 6) != 0 || sscanf(path, "/proc/%d/%n", &pid, &length) != 1) {
    return -1;
  }
  const std::string_view name = path + length;
  if ((name != "stat" && name != "status") || (flags & O_ACCMODE) != O_RDONLY) return -1;
  ProcessState* const self = ProcessState::WithPid(pid);
  const ProcessState* const parent = self ? nullptr : ProcessState::WithChild(pid);
  if (!self && !parent) return -1;

  std::string text;
  const Descriptor original(open(path, O_RDONLY | O_CLOEXEC));
  char part[4096];
  for (ssize_t size; (size = read(original.number(), part, sizeof part)) > 0;)
    text.append(part, size);
  if (text.empty()) return -1;
  const pid_t parent_pid = self ? self->host : parent->pid();
  if (name == "status") {
    ReplaceLine(text, "\nTgid:\t", pid);
    ReplaceLine(text, "\nPPid:\t", parent_pid);
  } else {
    ReplaceField(text, 4, parent_pid);
    if (self && self->IsInHost()) {
      const auto [user, system, childrens_user, childrens_system] = TicksOf(*self);
      int field = 14;
      for (const clock_t ticks : {user, system, childrens_user, childrens_system}) {
        ReplaceField(text, field++, ticks);
      }
    }
  }
  const int copy = memfd_create(path, flags & O_CLOEXEC ? MFD_CLOEXEC : 0);
  [[maybe_unused]] const ssize_t written = pwrite(copy, text.data(), text.size(), 0);
  return copy;
}

Replacements IdentityReplacements() {
  using Text = const char*;
  return {
      {"_Exit", AddressOf(Exit<_exit>)},
      {"_exit", AddressOf(Exit<_exit>)},
      {"chroot", AddressOf(OnlyInChild<chroot, Text>)},
      {"exit", AddressOf(Exit<exit>)},
      {"getpid", AddressOf(Getpid)},
      {"getppid", AddressOf(Getppid)},
      {"getpriority", AddressOf(Priority<getpriority>)},
      {"initgroups", AddressOf(OnlyInChild<initgroups, Text, gid_t>)},
      {"prctl", AddressOf(Prctl)},
      {"quick_exit", AddressOf(Exit<_exit>)},
      {"sched_getaffinity", AddressOf(OnMainThread<sched_getaffinity, size_t, cpu_set_t*>)},
      {"sched_getparam", AddressOf(OnMainThread<sched_getparam, sched_param*>)},
      {"sched_getscheduler", AddressOf(OnMainThread<sched_getscheduler>)},
      {"sched_setaffinity", AddressOf(OnMainThread<sched_setaffinity, size_t, const cpu_set_t*>)},
      {"sched_setparam", AddressOf(OnMainThread<sched_setparam, const sched_param*>)},
      {"sched_setscheduler", AddressOf(OnMainThread<sched_setscheduler, int, const sched_param*>)},
      {"setegid", AddressOf(SetIds<setegid, getresgid, gid_t>)},
      {"seteuid", AddressOf(SetIds<seteuid, getresuid, uid_t>)},
      {"setgid", AddressOf(SetIds<setgid, getresgid, gid_t>)},
      {"setgroups", AddressOf(OnlyInChild<setgroups, size_t, const gid_t*>)},
      {"setpgid", AddressOf(Setpgid)},
      {"setpgrp", AddressOf(OnlyInChild<setpgrp>)},
      {"setpriority", AddressOf(Priority<setpriority, int>)},
      {"setregid", AddressOf(SetIds<setregid, getresgid, gid_t, gid_t>)},
      {"setresgid", AddressOf(SetIds<setresgid, getresgid, gid_t, gid_t, gid_t>)},
      {"setresuid", AddressOf(SetIds<setresuid, getresuid, uid_t, uid_t, uid_t>)},
      {"setreuid", AddressOf(SetIds<setreuid, getresuid, uid_t, uid_t>)},
      {"setsid", AddressOf(OnlyInChild<setsid>)},
      {"setuid", AddressOf(SetIds<setuid, getresuid, uid_t>)},
      {"login_tty", AddressOf(OnlyInChild<login_tty, int>)},
  };
}

}  // namespace torch_deploy::loader
