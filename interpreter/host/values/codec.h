// The encoding of Value. The guest's calls/value_codec.py is the other end.
#pragma once

#include <memory>
#include <string>

#include "interpreter/host/values/message.h"
#include "torch_deploy/object.h"
#include "torch_deploy/value.h"

namespace torch_deploy::internal {

// An object of the interpreters, and a path of attributes from it.
struct Reference {
  std::shared_ptr<Remote> remote;
  std::string path;
};

// These are needed only if a value may hold an Object.
using ToReference = Reference (*)(const Object&);
using ToObject = Object (*)(const std::shared_ptr<Remote>&);

Message EncodeArguments(const Args& args, const Kwargs& kwargs = {}, ToReference = nullptr);
// The arguments of a call that takes only that object.
Message EncodeReference(Reference reference);

// Throws if the message is malformed.
Value Decode(const Message& message, ToObject = nullptr);
// Whether it is in this format, and not in the Python host's.
bool HasValues(const Message& message);

}  // namespace torch_deploy::internal
