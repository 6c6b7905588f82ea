#include "interpreter/guest/native/snapshots.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace torch_deploy::guest {
namespace {

// An address is written as its difference from the last but one, so that keys follow keys and
// values follow values: the bits that differ, above the three that alignment clears, seven a byte.
constexpr int kAlignmentBits = 3;

class Reader {
 public:
  explicit Reader(PyObject* bytes) : rest_(PyBytes_AS_STRING(bytes), PyBytes_GET_SIZE(bytes)) {}

  // Null at the end.
  PyObject* Next() {
    if (rest_.empty()) return nullptr;
    std::swap(last_, other_);
    uint8_t byte = 0x80;
    for (int shift = kAlignmentBits; byte & 0x80; shift += 7) {
      byte = rest_.front();
      rest_.remove_prefix(1);
      last_ ^= uintptr_t{byte & 0x7fu} << shift;
    }
    return reinterpret_cast<PyObject*>(last_);
  }

 private:
  std::string_view rest_;
  uintptr_t last_ = 0, other_ = 0;
};

bool Holds(PyObject* container, Reader copy) {
  if (PyType_Check(container)) container = reinterpret_cast<PyTypeObject*>(container)->tp_dict;
  if (PyDict_Check(container)) {
    PyObject *key, *value;
    for (Py_ssize_t position = 0; PyDict_Next(container, &position, &key, &value);) {
      if (copy.Next() != key || copy.Next() != value) return false;
    }
    return !copy.Next();
  }
  PyObject* items = PySequence_Fast(container, "not a container");
  bool is_same = items != nullptr;
  for (Py_ssize_t at = 0; is_same && at < PySequence_Fast_GET_SIZE(items); ++at) {
    is_same = copy.Next() == PySequence_Fast_GET_ITEM(items, at);
  }
  Py_XDECREF(items);
  return is_same && !copy.Next();
}

}  // namespace

PyObject* PackReferences(PyObject*, PyObject* tuple) {
  std::string bytes;
  uintptr_t last = 0, other = 0;
  for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(tuple); ++at) {
    const auto address = reinterpret_cast<uintptr_t>(Py_NewRef(PyTuple_GET_ITEM(tuple, at)));
    std::swap(last, other);
    uintptr_t bits = (std::exchange(last, address) ^ address) >> kAlignmentBits;
    for (; bits >= 0x80; bits >>= 7) bytes.push_back(static_cast<char>(bits | 0x80));
    bytes.push_back(static_cast<char>(bits));
  }
  return PyBytes_FromStringAndSize(bytes.data(), bytes.size());
}

PyObject* TakeReferences(PyObject*, PyObject* bytes) {
  Py_ssize_t count = 0;
  for (Reader reader(bytes); reader.Next();) ++count;
  PyObject* tuple = PyTuple_New(count);
  Reader reader(bytes);
  for (Py_ssize_t at = 0; tuple && at < count; ++at) PyTuple_SET_ITEM(tuple, at, reader.Next());
  return tuple;
}

PyObject* FindChanged(PyObject*, PyObject* arguments) {
  PyObject *containers, *copies;
  if (!PyArg_ParseTuple(arguments, "O!O!", &PyList_Type, &containers, &PyList_Type, &copies)) {
    return nullptr;
  }
  PyObject* changed = PyList_New(0);
  for (Py_ssize_t index = 0; changed && index < PyList_GET_SIZE(copies); ++index) {
    if (Holds(PyList_GET_ITEM(containers, index), Reader(PyList_GET_ITEM(copies, index)))) continue;
    PyObject* number = PyErr_Occurred() ? nullptr : PyLong_FromSsize_t(index);
    if (!number || PyList_Append(changed, number) != 0) Py_CLEAR(changed);
    Py_XDECREF(number);
  }
  return changed;
}

}  // namespace torch_deploy::guest
