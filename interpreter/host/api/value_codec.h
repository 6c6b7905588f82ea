// The encoding of Value. guest/_torch_deploy_guest/value_codec.py is the other end.
#pragma once

#include "interpreter/host/interpreters/message.h"
#include "torch_deploy/value.h"

namespace torch_deploy::internal {

Message EncodeArguments(const Args& args, const Kwargs& kwargs = {});

// Throws if the message is malformed.
Value Decode(const Message& message);
// Whether it is in this format, and not in the Python host's.
bool HasValues(const Message& message);

}  // namespace torch_deploy::internal
