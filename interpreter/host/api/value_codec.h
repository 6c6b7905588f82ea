// The codec of values/codec.h, for Values that may hold Objects.
#pragma once

#include "interpreter/host/values/codec.h"

namespace torch_deploy::internal {

Message EncodeWithObjects(const Args& args, const Kwargs& kwargs = {});
Value DecodeWithObjects(const Message& message);

}  // namespace torch_deploy::internal
