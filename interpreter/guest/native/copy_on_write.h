#pragma once

#include <Python.h>

namespace torch_deploy::guest {

// ordering_allocator(stock, current_stream, is_capturing, wait): the address of a c10::Allocator
// for storages that are copied when they are first written to. It is `stock`, but its copies are
// ordered with the writer's stream. The others are addresses of C functions: torch's
// aoti_torch_get_current_cuda_stream, and the driver's cuStreamIsCapturing and cuStreamSynchronize.
PyObject* OrderingAllocator(PyObject*, PyObject* arguments);

}  // namespace torch_deploy::guest
