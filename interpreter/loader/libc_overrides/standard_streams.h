// Descriptors 0, 1 and 2 as a namespace sees them. They are the host's until it redirects or closes
// one. From then on that number stands for a descriptor of its own.
#pragma once

#include <unistd.h>

#include <atomic>
#include <cstdio>

#include "interpreter/loader/libc_overrides/caller.h"

namespace torch_deploy::loader {

inline bool IsStandard(int descriptor) { return descriptor >= 0 && descriptor <= 2; }

class StandardStreams {
 public:
  // The real descriptor for any number.
  int Real(int descriptor) const {
    return IsStandard(descriptor) && real_[descriptor] != descriptor && getpid() == host_
               ? real_[descriptor].load()
               : descriptor;
  }
  // What to write to in place of stdout or stderr. Any other stream stands for itself.
  FILE* Real(FILE* stream) const;
  // As dup2(), from a real descriptor onto a standard one.
  int Redirect(int from, int standard);
  void InstallInChild() const;
  void Close();

 private:
  const pid_t host_ = getpid();
  std::atomic<int> real_[3] = {0, 1, 2};
  std::atomic<FILE*> streams_[3] = {};
};

// For the functions that use a descriptor or write to a stream. These are direct replacements.
Replacements StandardStreamReplacements();

}  // namespace torch_deploy::loader
