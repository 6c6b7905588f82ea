// What a worker process would inherit from the host.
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

// The arguments of the guest's inherit_process_state.
Args InheritedState();

// Throws, naming the limit, if it has ever run out of descriptors. That is then why its Python did
// not start.
void CheckNeverLackedDescriptors();

}  // namespace torch_deploy::internal
