// The functions of _torch_deploy_native.pyi that serve reuse/snapshots.py. In Python, its copies
// would take three times the memory, and comparing them would slow every import down.
#pragma once

#include <Python.h>

namespace torch_deploy::guest {

PyObject* PackReferences(PyObject* module, PyObject* tuple);
PyObject* TakeReferences(PyObject* module, PyObject* bytes);
PyObject* FindChanged(PyObject* module, PyObject* arguments);

}  // namespace torch_deploy::guest
