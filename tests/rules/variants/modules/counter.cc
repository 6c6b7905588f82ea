#include "tests/rules/variants/modules/one_function_module.h"

extern "C" int next_step();

// Goes wrong if either this count or the shared library's is not the interpreter's own.
static PyObject* Step(PyObject*, PyObject*) {
  static int count = 0;
  return PyLong_FromLong(++count == next_step() ? count : -1);
}

PyMODINIT_FUNC PyInit_counter() {
  return OneFunctionModule("counter", {"step", Step, METH_NOARGS});
}
