#include "interpreter/loader/libc_overrides/identity.h"

#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>
#include <utmp.h>

#include <cstdio>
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

// Replaces what lies between `start` and the next space or line break.
void ReplaceNumber(std::string& text, size_t start, pid_t number) {
  text.replace(start, text.find_first_of(" \n", start) - start, std::to_string(number));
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
  const ProcessState* const self = ProcessState::WithPid(pid);
  const ProcessState* const parent = self ? nullptr : ProcessState::WithChild(pid);
  if (!self && !parent) return -1;

  std::string text;
  const Descriptor original(open(path, O_RDONLY | O_CLOEXEC));
  char part[4096];
  for (ssize_t size; (size = read(original.number(), part, sizeof part)) > 0;)
    text.append(part, size);
  const size_t name_end = text.rfind(") "), field = text.find("\nPPid:\t");
  if ((name == "stat" ? name_end : field) == text.npos) return -1;
  ReplaceNumber(text, name == "stat" ? name_end + strlen(") S ") : field + strlen("\nPPid:\t"),
                self ? self->host : parent->pid());
  if (name == "status") ReplaceNumber(text, text.find("\nTgid:\t") + strlen("\nTgid:\t"), pid);
  const int copy = memfd_create(path, flags & O_CLOEXEC ? MFD_CLOEXEC : 0);
  [[maybe_unused]] const ssize_t written = pwrite(copy, text.data(), text.size(), 0);
  return copy;
}

Replacements IdentityReplacements() {
  using Text = const char*;
  return {
      {"chroot", AddressOf(OnlyInChild<chroot, Text>)},
      {"getpid", AddressOf(Getpid)},
      {"getppid", AddressOf(Getppid)},
      {"getpriority", AddressOf(Priority<getpriority>)},
      {"initgroups", AddressOf(OnlyInChild<initgroups, Text, gid_t>)},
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
