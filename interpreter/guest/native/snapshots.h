// The functions of _torch_deploy_native.pyi that tell when a container has changed. In Python, its
// copy would take three times the memory, and comparing would slow every import and replay down.
#pragma once

#include <Python.h>

namespace torch_deploy::guest {

PyObject* PackReferences(PyObject* module, PyObject* tuple);
PyObject* TakeReferences(PyObject* module, PyObject* bytes);
PyObject* FindChanged(PyObject* module, PyObject* arguments);

}  // namespace torch_deploy::guest
