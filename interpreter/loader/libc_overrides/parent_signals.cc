#include "interpreter/loader/libc_overrides/parent_signals.h"

#include <signal.h>

#include <iterator>

#include "interpreter/loader/libc_overrides/process_state.h"

namespace torch_deploy::loader {
namespace {

struct Birth {
  std::atomic<pid_t> child;
  std::atomic<ProcessState*> parent;
};
Birth latest[64];
std::atomic<size_t> births;

ProcessState* ParentOf(pid_t child) {
  // A new child may be quicker than the thread that will note it.
  for (int tries = 0; tries < 100; ++tries) {
    if (ProcessState* const parent = ProcessState::WithChild(child)) return parent;
    for (const Birth& each : latest) {
      if (each.child == child) return each.parent;
    }
    if (siginfo_t unwanted; waitid(P_PID, child, &unwanted, WEXITED | WNOHANG | WNOWAIT)) break;
    usleep(10'000);
  }
  return nullptr;
}

void OnSignal(int number, siginfo_t* info, void*) {
  const KeepErrno scope;
  const bool is_sent = info->si_code == SI_USER || info->si_code == SI_QUEUE;
  ProcessState* const parent = is_sent && info->si_pid ? ParentOf(info->si_pid) : nullptr;
  if (parent && parent->IsInHost()) {
    SendToListener(parent->host, parent->pid(), *info);
  } else {
    signal(number, SIG_DFL);
    raise(number);
  }
}

}  // namespace

void NoteParent(ProcessState& parent, pid_t child) {
  Birth& birth = latest[births++ % std::size(latest)];
  birth.parent = &parent;
  birth.child = child;
}

void RouteFromChildren(int number) {
  struct sigaction action = {}, current;
  if (number != SIGUSR1 && number != SIGUSR2) return;
  if (sigaction(number, nullptr, &current) != 0 || current.sa_handler != SIG_DFL) return;
  action.sa_sigaction = OnSignal;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  sigaction(number, &action, nullptr);
}

}  // namespace torch_deploy::loader
