#pragma once

#include <string>

#include "torch_deploy/error.h"

namespace torch_deploy::internal {

[[noreturn]] inline void Refuse(const std::string& problem) {
  throw Error(Error::Kind::kInvalidArgument, problem);
}

// `problem` is no std::string, so that a check that holds builds no message.
inline void Require(bool holds, const char* problem) {
  if (!holds) Refuse(problem);
}

}  // namespace torch_deploy::internal
