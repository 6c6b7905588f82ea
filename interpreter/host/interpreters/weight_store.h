// The weights that the interpreters of this process share, by a key that describes their contents.
#pragma once

#include <string>

#include "interpreter/host/values/message.h"

namespace torch_deploy::internal {

// Answers with the weight that has this key. If there is none, `offer` becomes that weight.
// A weight lasts for as long as anybody holds the tensor of an answer.
//
// On a GPU, an offer and an answer have the weight as their one tensor. On the CPU, the bytes of an
// offer are "ADDRESS SIZE FILE". That memory is copied to the in-memory file named FILE, and the
// answer's bytes are "DESCRIPTOR OFFSET FILE". After a failure they are the reason, with no tensor.
Message ShareWeight(const std::string& key, Message offer);

}  // namespace torch_deploy::internal
