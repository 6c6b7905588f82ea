#pragma once

#include <Python.h>

namespace torch_deploy::wire {

// For a method table. Whether a value is only None, numbers, strings and bytes, in lists, tuples
// and dicts: plain pickle can take that, with none of our rules. A very large one may be missed.
PyObject* IsBuiltinData(PyObject* module, PyObject* value);

}  // namespace torch_deploy::wire
