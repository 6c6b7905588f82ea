#include "interpreter/loader/libc_overrides/own_children.h"

#include <sys/wait.h>

#include <algorithm>
#include <memory>

#include "interpreter/loader/libc_overrides/descriptors.h"
#include "interpreter/loader/libc_overrides/file_locks.h"
#include "interpreter/loader/libc_overrides/process_state.h"

namespace torch_deploy::loader {
namespace {

long Microseconds(timeval time) { return time.tv_sec * 1'000'000 + time.tv_usec; }
timeval TimeOf(long microseconds) { return {microseconds / 1'000'000, microseconds % 1'000'000}; }

bool IsEnd(const siginfo_t& info) {
  return info.si_code == CLD_EXITED || info.si_code == CLD_KILLED || info.si_code == CLD_DUMPED;
}

int StatusOf(const siginfo_t& info) {
  switch (info.si_code) {
    case CLD_EXITED:
      return W_EXITCODE(info.si_status, 0);
    case CLD_KILLED:
      return info.si_status;
    case CLD_DUMPED:
      return info.si_status | WCOREFLAG;
    case CLD_CONTINUED:
      return __W_CONTINUED;
    default:
      return W_STOPCODE(info.si_status);
  }
}

int Waitid(Caller caller, idtype_t kind, id_t id, siginfo_t* info, int options) {
  if (!caller.state().IsInHost()) return waitid(kind, id, info, options);
  siginfo_t unwanted;
  return caller.state().children.Wait(kind, id, info ? info : &unwanted, options, nullptr);
}

pid_t Wait4(Caller caller, pid_t pid, int* status, int options, rusage* usage) {
  if (!caller.state().IsInHost()) return wait4(pid, status, options, usage);
  const idtype_t kind = pid > 0 ? P_PID : pid == -1 ? P_ALL : P_PGID;
  siginfo_t info;
  if (caller.state().children.Wait(kind, pid > 0 ? pid : -id_t(pid), &info, options | WEXITED,
                                   usage) != 0) {
    return -1;
  }
  if (status && info.si_pid) *status = StatusOf(info);
  return info.si_pid;
}

pid_t Wait3(Caller caller, int* status, int options, rusage* usage) {
  return Wait4(caller, -1, status, options, usage);
}

pid_t WaitForAny(Caller caller, int* status) { return Wait4(caller, -1, status, 0, nullptr); }

}  // namespace

void Children::Add(pid_t pid) {
  Child* child = first_;
  for (pid_t none = 0; child && !child->pid.compare_exchange_strong(none, -1); none = 0) {
    child = child->next;
  }
  if (!child) {
    child = new Child{*this, -1};
    child->next = first_;
    while (!first_.compare_exchange_weak(child->next, child)) {
    }
  }
  child->newest_description = NewestDescription();
  child->has_ended = false;
  child->pid = pid;

  using Watched = std::pair<Child*, pid_t>;
  const auto watch = [](void* given) -> void* {
    const auto [child, pid] = *std::unique_ptr<Watched>(static_cast<Watched*>(given));
    child->parent.Watch(*child, pid);
    return nullptr;
  };
  auto* watched = new Watched(child, pid);
  if (pthread_t thread; StartHelper(&thread, watch, watched) == 0) {
    pthread_detach(thread);
  } else {
    delete watched;  // Wait() still finds its end, by polling.
  }
}

void Children::Watch(Child& child, pid_t pid) {
  siginfo_t info;
  int result;
  do {
    result = waitid(P_PID, pid, &info, WEXITED | WNOWAIT);
  } while (result != 0 && errno == EINTR);
  // The namespace has been quicker to reap it.
  if (result != 0) info = SignalFrom(pid, SIGCHLD, CLD_EXITED);
  if (child.pid == pid) child.has_ended = true;
  if (siginfo_t unwanted; result == 0 && signals_.IgnoresChildren()) {
    waitid(P_PID, pid, &unwanted, WEXITED | WNOHANG);
    Forget(pid);
  }
  CloseParked();
  ends_.Announce();
  signals_.Send(info);
}

void Children::Forget(pid_t pid) {
  for (Child* each = first_; each; each = each->next) {
    pid_t expected = pid;
    each->pid.compare_exchange_strong(expected, 0);
  }
}

bool Children::Has(pid_t pid) const {
  const Child* each = first_;
  while (each && each->pid != pid) each = each->next;
  return each && pid > 0;
}

bool Children::MayShare(uint64_t description) const {
  for (const Child* each = first_; each; each = each->next) {
    if (each->pid > 0 && !each->has_ended && each->newest_description >= description) return true;
  }
  return false;
}

int Children::WaitFor(pid_t pid, siginfo_t* info, int options, rusage* usage) {
  rusage used;
  *info = {};
  if (syscall(SYS_waitid, P_PID, pid, info, options, &used) != 0) {
    // The host has reaped it, or ignores SIGCHLD.
    if (errno == ECHILD && options & WEXITED) Forget(pid);
    return -1;
  }
  if (!info->si_pid) return 0;
  if (usage) *usage = used;
  if (options & WNOWAIT || !IsEnd(*info)) return 0;
  Forget(pid);
  user_microseconds_ += Microseconds(used.ru_utime);
  system_microseconds_ += Microseconds(used.ru_stime);
  peak_kilobytes_ = std::max(peak_kilobytes_.load(), used.ru_maxrss);
  CloseParked();
  return 0;
}

int Children::Wait(idtype_t kind, id_t id, siginfo_t* info, int options, rusage* usage) {
  if (kind == P_PID) return Has(id) ? WaitFor(id, info, options, usage) : Fail(ECHILD);
  if (kind != P_ALL && kind != P_PGID) {  // A pidfd names the child.
    if (syscall(SYS_waitid, kind, id, info, options, usage) != 0) return -1;
    if (info->si_pid && !(options & WNOWAIT) && IsEnd(*info)) Forget(info->si_pid);
    return 0;
  }
  const pid_t group = id ? id : getpgrp();
  for (;;) {
    const int seen = ends_.count();
    bool has_any = false;
    for (const Child* each = first_; each; each = each->next) {
      const pid_t pid = each->pid;
      if (pid <= 0 || (kind == P_PGID && getpgid(pid) != group)) continue;
      if (WaitFor(pid, info, options | WNOHANG, usage) == 0) {
        if (info->si_pid) return 0;
        has_any = true;
      } else if (errno != ECHILD) {
        return -1;
      }
    }
    if (!has_any) return Fail(ECHILD);
    *info = {};
    if (options & WNOHANG) return 0;
    // Nothing announces that a child has stopped.
    const timespec moment = {0, 50'000'000};
    if (ends_.Wait(seen, &moment) != 0 && errno == EINTR) return -1;
  }
}

void Children::ReapEnded() {
  for (const Child* each = first_; each; each = each->next) {
    siginfo_t unwanted;
    if (const pid_t pid = each->pid; pid > 0) WaitFor(pid, &unwanted, WEXITED | WNOHANG, nullptr);
  }
}

rusage Children::Usage() const {
  rusage usage = {TimeOf(user_microseconds_), TimeOf(system_microseconds_)};
  usage.ru_maxrss = peak_kilobytes_;
  return usage;
}

pid_t Waitpid(Caller caller, pid_t pid, int* status, int options) {
  return Wait4(caller, pid, status, options, nullptr);
}

Replacements WaitReplacements() {
  return {{"wait", AddressOf(WaitForAny)},
          {"wait3", AddressOf(Wait3)},
          {"wait4", AddressOf(Wait4)},
          {"waitid", AddressOf(Waitid)},
          {"waitpid", AddressOf(Waitpid)}};
}

}  // namespace torch_deploy::loader
