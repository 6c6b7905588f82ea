// A module whose `value` is the expression VALUE, after the text DECLARE.
#include <Python.h>

#define PASTE(left, right) left##right
#define JOIN(left, right) PASTE(left, right)

#ifdef DECLARE
DECLARE;
#endif

PyMODINIT_FUNC JOIN(PyInit_, TORCH_EXTENSION_NAME)(void) {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "module"};
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "value", VALUE);
  return module;
}
