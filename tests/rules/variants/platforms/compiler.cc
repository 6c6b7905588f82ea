#include "tests/rules/variants/modules/one_function_module.h"

static PyObject* Name(PyObject*, PyObject*) {
#ifdef __clang__
  return PyUnicode_FromString("clang");
#else
  return PyUnicode_FromString("gcc");
#endif
}

PyMODINIT_FUNC PyInit_compiler() {
  return OneFunctionModule("compiler", {"name", Name, METH_NOARGS});
}
