#pragma once

#include <utility>

#include "torch_deploy/torch_deploy.h"

namespace torch_deploy::internal {

// The one friend of the public classes.
struct Access {
  template <class Public, class... Arguments>
  static Public Make(Arguments&&... arguments) {
    return Public(std::forward<Arguments>(arguments)...);
  }
  static uint32_t Flags(const Tensor& tensor) { return tensor.flags(); }
  static bool HasDeleter(const Tensor& tensor) { return tensor.has_deleter(); }
  static const Target& TargetOf(const Object& object) { return *object.target_; }
};

}  // namespace torch_deploy::internal
