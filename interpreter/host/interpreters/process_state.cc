#include "interpreter/host/interpreters/process_state.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cfenv>
#include <fstream>
#include <memory>
#include <mutex>

#include "interpreter/host/interpreters/interpreter.h"
#include "interpreter/loader/elf/load_error.h"
#include "interpreter/loader/libc_overrides/process_state.h"
#include "interpreter/loader/libc_overrides/signal_calls.h"
#include "interpreter/loader/linking/shared_rebinding.h"
#include "torch_deploy/error.h"

namespace torch_deploy::internal {
namespace {

using loader::ProcessState;

mode_t ReadUmask() {
  std::ifstream status("/proc/thread-self/status");
  for (std::string word; status >> word && word != "Umask:";) {
  }
  mode_t mask;
  if (status >> std::oct >> mask) return mask;
  // The other way sets it for a moment, under the host's other threads.
  mask = umask(077);
  umask(mask);
  return mask;
}

std::string NameOfSignal(int number) {
  constexpr const char* kNames[] = {
      "HUP",  "INT",  "QUIT", "ILL",    "TRAP",   "ABRT",  "BUS",  "FPE",  "KILL", "USR1", "SEGV",
      "USR2", "PIPE", "ALRM", "TERM",   "STKFLT", "CHLD",  "CONT", "STOP", "TSTP", "TTIN", "TTOU",
      "URG",  "XCPU", "XFSZ", "VTALRM", "PROF",   "WINCH", "IO",   "PWR",  "SYS"};
  return number <= int(std::size(kNames)) ? std::string("SIG") + kNames[number - 1]
                                          : "signal " + std::to_string(number);
}

loader::SignalHooks HooksFor(Interpreter& interpreter) {
  // Python runs its handlers only while it runs something else.
  const auto is_posted = std::make_shared<std::atomic<bool>>();
  const auto run_handlers = [&interpreter, is_posted] {
    *is_posted = false;
    try {
      interpreter.CallGuest("boot.process_state:run_signal_handlers");
    } catch (const Error&) {
      interpreter.Kill("one of its signal handlers raised an exception between calls");
    }
  };
  return {[=, &interpreter] {
            if (!is_posted->exchange(true)) interpreter.Post(run_handlers);
          },
          [&interpreter](int number) {
            interpreter.Kill(number == loader::kKilledSignal
                                 ? "it called os._exit"
                                 : "it was killed by " + NameOfSignal(number));
          }};
}

}  // namespace

HostState::HostState() try : variables_(loader::ProcessVariables()), umask_(ReadUmask()) {
  sched_getaffinity(0, sizeof processors_, &processors_);
  // "." would need the permission to search it.
  int number = open("/proc/thread-self/cwd", O_PATH | O_CLOEXEC);
  if (number < 0) number = open(".", O_PATH | O_CLOEXEC);
  loader::CheckSystemCall(number >= 0, "Cannot open the working directory");
  directory_ = loader::Descriptor(number);
} catch (const loader::LoadError& error) {
  throw Error(Error::Kind::kSetup, error.what());
}

void HostState::GiveToThisThread() const try {
  static std::once_flag once;
  std::call_once(once, loader::RebindInHost, "kill", loader::AddressOf(loader::KillFromHost));
  // First, so that the thread whose id is the pid has the same directory.
  const bool shares_directory = unshare(CLONE_FS) != 0;
  ProcessState* const state = new ProcessState(HooksFor(*Interpreter::Current()));
  ProcessState::OfThisThread() = state;
  state->shares_directory = shares_directory;
  state->environment.Assign(variables_);
  sched_setaffinity(0, sizeof processors_, &processors_);
  std::fesetenv(FE_DFL_ENV);  // A new process does not inherit rounding or flush-to-zero.
  if (state->shares_directory) return;
  umask(umask_);
  // A new thread is there already, even if it would not be allowed to enter.
  struct stat here, there;
  const bool is_there = stat("/proc/thread-self/cwd", &here) == 0 &&
                        fstat(directory_.number(), &there) == 0 && here.st_dev == there.st_dev &&
                        here.st_ino == there.st_ino;
  loader::CheckSystemCall(fchdir(directory_.number()) == 0 || is_there,
                          "Cannot enter the host's working directory");
} catch (const loader::LoadError& error) {
  throw Error(Error::Kind::kSetup, error.what());
}

Args InheritedState() {
  static std::atomic<int> count = 0;
  return {ProcessState::OfThisThread()->shares_directory.load(), ++count};
}

void CheckNeverLackedDescriptors() {
  if (!ProcessState::OfThisThread()->lacked_descriptors) return;
  throw Error(Error::Kind::kSetup,
              "Too many open files: the interpreter ran out of file descriptors. See ulimit -n.");
}

}  // namespace torch_deploy::internal
