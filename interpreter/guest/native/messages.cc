#include "interpreter/guest/native/messages.h"

#include "interpreter/wire/capsules.h"

namespace torch_deploy::guest {
namespace {

// Takes `item`. After a failure `list` is null.
void Append(PyObject*& list, PyObject* item) {
  if (list && (!item || PyList_Append(list, item) != 0)) Py_CLEAR(list);
  Py_XDECREF(item);
}

}  // namespace

PyObject* MessageToPython(const TdMessage& message, const TdHost& host) {
  PyObject* tensors = PyList_New(0);
  for (size_t index = 0; index < message.tensor_count; ++index) {
    const TdTensor& tensor = message.tensors[index];
    PyObject* capsule = wire::CapsuleFromTensor(tensor, host.release, host.context);
    Append(tensors, Py_BuildValue("(NI)", capsule, tensor.flags));
  }
  PyObject* objects = PyList_New(0);
  for (size_t index = 0; index < message.object_count; ++index) {
    Append(objects, PyLong_FromUnsignedLongLong(message.objects[index]));
  }
  PyObject* bytes = PyBytes_FromStringAndSize(message.bytes.data, message.bytes.size);
  return Py_BuildValue("(NNN)", bytes, tensors, objects);
}

bool OutgoingMessage::Read(PyObject* tuple) {
  PyObject *bytes, *tensors, *objects;
  if (!PyArg_ParseTuple(tuple, "SO!O!", &bytes, &PyList_Type, &tensors, &PyList_Type, &objects)) {
    return false;
  }
  for (Py_ssize_t index = 0; index < PyList_GET_SIZE(tensors); ++index) {
    PyObject* capsule;
    unsigned int flags;
    if (!PyArg_ParseTuple(PyList_GET_ITEM(tensors, index), "OI", &capsule, &flags) ||
        !wire::TensorFromCapsule(capsule, flags, tensors_.emplace_back())) {
      return false;
    }
  }
  for (Py_ssize_t index = 0; index < PyList_GET_SIZE(objects); ++index) {
    objects_.push_back(PyLong_AsUnsignedLongLong(PyList_GET_ITEM(objects, index)));
    if (PyErr_Occurred()) return false;
  }
  for (const TdTensor& tensor : tensors_) Py_INCREF(static_cast<PyObject*>(tensor.owner));
  message_ = {{PyBytes_AS_STRING(bytes), static_cast<size_t>(PyBytes_GET_SIZE(bytes))},
              tensors_.data(),
              tensors_.size(),
              objects_.data(),
              objects_.size()};
  return true;
}

}  // namespace torch_deploy::guest
