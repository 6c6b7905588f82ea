#include <c10/core/GradMode.h>

#include "tests/rules/variants/modules/one_function_module.h"

static PyObject* IsEnabled(PyObject*, PyObject*) {
  return PyBool_FromLong(c10::GradMode::is_enabled());
}

PyMODINIT_FUNC PyInit_grad_mode() {
  return OneFunctionModule("grad_mode", {"is_enabled", IsEnabled, METH_NOARGS});
}
