// A module with no torch header, so that each flavour compiles in a second.
#include <Python.h>

int half_answer(void);

PyMODINIT_FUNC PyInit__answer(void) {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_answer"};
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "answer", 2 * half_answer());
#ifdef __AVX2__
  PyModule_AddStringConstant(module, "isa", "built with AVX2");
#endif
  return module;
}
