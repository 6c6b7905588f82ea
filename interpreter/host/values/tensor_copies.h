// Copies of a caller's tensors, for when an interpreter may read them after the call has returned.
#pragma once

#include <functional>

#include "interpreter/host/values/message.h"

namespace torch_deploy::internal {

bool IsOnCpu(const Tensor& tensor);
// It has the same strides. `flags` are those of abi.h.
Tensor CopyOnCpu(const Tensor& tensor, uint32_t flags);

// Whether it has a tensor with no deleter, whose owner cannot tell how long Python uses it.
bool HasUnowned(const Message& arguments);

// A call can outlast its deadline, and a tensor with no deleter cannot tell its owner when it has
// ended. So this replaces such tensors with copies, or throws if they are on a GPU. Returns what
// writes the call's changes back, or null if it has copied nothing. It copies nothing if such a
// tensor overlaps another argument, as a write through one would not show in the other.
std::function<void()> CopyUnowned(Message& arguments);

}  // namespace torch_deploy::internal
