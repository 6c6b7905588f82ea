// Between at::IValue and Value. Tensors cross without a copy.
#pragma once

#include <ATen/core/ivalue.h>

#include "torch_deploy/torch_deploy.h"

namespace torch::deploy::internal {

// `bridge` is of the interpreter that the value is for, or from.
torch_deploy::Value ToValue(const at::IValue& value, const torch_deploy::Object& bridge);
at::IValue ToIValue(const torch_deploy::Value& value, const torch_deploy::Object& bridge);

}  // namespace torch::deploy::internal
