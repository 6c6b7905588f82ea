#pragma once

#include <Python.h>

namespace torch_deploy::guest {

// To the standard error. Safe in a signal handler, with or without the GIL.
void PrintStack(PyThreadState* state);

}  // namespace torch_deploy::guest
