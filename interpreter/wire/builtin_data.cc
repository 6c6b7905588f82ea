#include "interpreter/wire/builtin_data.h"

namespace torch_deploy::wire {
namespace {

// They end the search in a value that contains itself, or one part many times.
constexpr int kMaxDepth = 16;
constexpr int kMaxParts = 1 << 16;

bool IsData(PyObject* value, int depth, int& parts) {
  if (++parts > kMaxParts || depth > kMaxDepth) return false;
  if (PyList_CheckExact(value) || PyTuple_CheckExact(value)) {
    for (Py_ssize_t at = 0; at < PySequence_Fast_GET_SIZE(value); ++at) {
      if (!IsData(PySequence_Fast_GET_ITEM(value, at), depth + 1, parts)) return false;
    }
    return true;
  }
  if (PyDict_CheckExact(value)) {
    PyObject *key, *item;
    for (Py_ssize_t at = 0; PyDict_Next(value, &at, &key, &item);) {
      if (!IsData(key, depth + 1, parts) || !IsData(item, depth + 1, parts)) return false;
    }
    return true;
  }
  return value == Py_None || PyBool_Check(value) || PyLong_CheckExact(value) ||
         PyFloat_CheckExact(value) || PyUnicode_CheckExact(value) || PyBytes_CheckExact(value);
}

}  // namespace

PyObject* IsBuiltinData(PyObject*, PyObject* value) {
  int parts = 0;
  return PyBool_FromLong(IsData(value, 0, parts));
}

}  // namespace torch_deploy::wire
