#include "interpreter/loader/libc_overrides/caller.h"

#include <cstring>

#include "interpreter/loader/linking/namespace.h"

namespace torch_deploy::loader {

Instance& Caller::instance() const {
  Instance* instance;
  std::memcpy(&instance, &address_, sizeof address_);
  return *instance;
}

ProcessState& Caller::state() const { return instance().owner.state(); }

}  // namespace torch_deploy::loader
