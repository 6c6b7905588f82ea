#pragma once

#include <Python.h>

// A module with one function. Call it once in a source file.
static inline PyObject* OneFunctionModule(const char* name, PyMethodDef function) {
  static PyMethodDef methods[] = {function, {}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, name, nullptr, -1, methods};
  return PyModule_Create(&definition);
}
