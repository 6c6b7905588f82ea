#include "tests/rules/variants/modules/one_function_module.h"
#include "torch_deploy/find_symbol.h"

static PyObject* Find(PyObject*, PyObject* name) {
  return PyLong_FromVoidPtr(torch_deploy_find_symbol(PyUnicode_AsUTF8(name)));
}

PyMODINIT_FUNC PyInit_symbols() { return OneFunctionModule("symbols", {"find", Find, METH_O}); }
