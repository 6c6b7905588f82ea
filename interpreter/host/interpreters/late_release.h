#pragma once

#include "interpreter/loader/ending/remnant.h"
#include "torch_deploy/value.h"

namespace torch_deploy::internal {

// Takes the arguments of the guest's release_after_end(). Dropping the result makes the calls.
loader::Remnant LateRelease(const Value& arguments);

}  // namespace torch_deploy::internal
