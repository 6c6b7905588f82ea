#pragma once

#include <Python.h>

#include <string>

namespace torch_deploy::guest {

// Where another thread is, as a traceback has it but without the runtime's own frames. It takes no
// GIL, which a stuck thread may never let go of.
std::string SampleStack(const PyThreadState* state);

}  // namespace torch_deploy::guest
