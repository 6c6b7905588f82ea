// What a worker process would inherit from the host, and what its end would undo.
#pragma once

#include <sched.h>
#include <sys/types.h>

#include <string>
#include <vector>

#include "interpreter/loader/elf/descriptor.h"
#include "torch_deploy/value.h"

namespace torch_deploy::internal {

// The environment, working directory, umask and processors of the thread that makes this object.
class HostState {
 public:
  HostState();

  const std::vector<std::string>& variables() const { return variables_; }
  // On an interpreter's thread, once, before its Python starts. Throws.
  void GiveToThisThread() const;

 private:
  std::vector<std::string> variables_;
  loader::Descriptor directory_;
  mode_t umask_;
  cpu_set_t processors_{};
};

// The rest is for an interpreter's thread too.

// Whether the system has refused it a working directory and a umask of its own.
bool SharesDirectory();

// The arguments of the guest's inherit_process_state.
Args InheritedState();

// The interpreter's file locks end with this object.
struct EndOfProcess {
  ~EndOfProcess();
};

// Throws, naming the limit, if it has ever run out of descriptors. That may have left a module half
// imported, so no other pool should get it.
void CheckNeverLackedDescriptors();

}  // namespace torch_deploy::internal
