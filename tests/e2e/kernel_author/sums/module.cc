#include <Python.h>

int ones();
int tens();
extern "C" int thousands();

PyMODINIT_FUNC PyInit_sums() {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "sums"};
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "total", ones() + tens() + 100 + thousands());
  PyModule_AddStringConstant(module, "file", __FILE__);
  return module;
}
