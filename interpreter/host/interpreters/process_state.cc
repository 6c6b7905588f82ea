#include "interpreter/host/interpreters/process_state.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cfenv>
#include <fstream>

#include "interpreter/loader/elf/load_error.h"
#include "interpreter/loader/libc_overrides/file_locks.h"
#include "interpreter/loader/libc_overrides/process_state.h"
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

void HostState::GiveToThisThread() const {
  ProcessState*& state = ProcessState::OfThisThread();
  if (!state) {
    state = new ProcessState;
    state->shares_directory = unshare(CLONE_FS) != 0;
  }
  state->environment.Assign(variables_);
  state->locale.Reset();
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
}

bool SharesDirectory() { return ProcessState::OfThisThread()->shares_directory; }

EndOfProcess::~EndOfProcess() { loader::ReleaseLocksOf(*ProcessState::OfThisThread()); }

void CheckNeverLackedDescriptors() {
  if (!ProcessState::OfThisThread()->lacked_descriptors) return;
  throw Error(Error::Kind::kSetup,
              "Too many open files: the interpreter ran out of file descriptors. See ulimit -n.");
}

}  // namespace torch_deploy::internal
