// Between TdTensor and the DLPack capsules that torch and numpy speak. Call under the GIL.
#pragma once

#include <Python.h>

#include "interpreter/abi.h"

namespace torch_deploy::wire {

using ReleaseTensor = void (*)(void* context, void* owner);

// A capsule whose consumer, or else its own end, calls `release`. So does a failure here.
PyObject* CapsuleFromTensor(const TdTensor& tensor, ReleaseTensor release, void* context);

// The tensor's owner is `capsule`, borrowed. Returns false with an exception set.
bool TensorFromCapsule(PyObject* capsule, uint32_t flags, TdTensor& tensor);

}  // namespace torch_deploy::wire
