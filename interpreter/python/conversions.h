// Messages, options and errors, between the host's core and Python.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>

#include "interpreter/host/pools/target.h"
#include "interpreter/host/values/access.h"
#include "interpreter/python/events.h"
#include "interpreter/python/waiting.h"
#include "interpreter/wire/capsules.h"

namespace torch_deploy::python {

namespace py = pybind11;
using namespace internal;

inline py::str Text(const std::string& bytes) {
  return py::reinterpret_steal<py::str>(
      PyUnicode_DecodeUTF8(bytes.data(), bytes.size(), "replace"));
}

inline Clock::duration Duration(double seconds) {
  constexpr double kCentury = 100 * 365 * 24 * 3600.0;
  return std::chrono::duration_cast<Clock::duration>(
      std::chrono::duration<double>(std::clamp(seconds, -kCentury, kCentury)));
}

inline Tensor Borrow(py::handle capsule, uint32_t flags) {
  TdTensor tensor;
  if (!wire::TensorFromCapsule(capsule.ptr(), flags, tensor)) throw py::error_already_set();
  const auto release = [owner = capsule.inc_ref().ptr()] { Events::Get().Push({0, {}, owner}); };
  return Access::Make<Tensor>(*tensor.view, tensor.flags, release);
}

inline py::tuple ToPython(const Message& message) {
  py::list tensors, objects;
  for (const Tensor& tensor : message.tensors) {
    auto* owner = new Tensor(tensor);
    PyObject* capsule = wire::CapsuleFromTensor(
        {&owner->dl_tensor(), Access::Flags(tensor), owner},
        [](void*, void* released) { delete static_cast<Tensor*>(released); }, nullptr);
    if (!capsule) throw py::error_already_set();
    tensors.append(
        py::make_tuple(py::reinterpret_steal<py::object>(capsule), Access::Flags(tensor)));
  }
  for (const auto& object : message.objects) objects.append(Target(object));
  return py::make_tuple(py::bytes(message.bytes), tensors, objects);
}

// By Error::type(), and under "" that for an interpreter's exception. Never freed.
inline py::handle error_types;

// It runs no Python code, in which a daemon thread could be ended.
inline void Raise(const Error& error, const std::string& pickle) {
  if (error.kind() != Error::Kind::kPython) {
    return PyErr_SetObject(error_types[Text(error.type())].ptr(), Text(error.message()).ptr());
  }
  const py::tuple fields = py::make_tuple(Text(error.type()), Text(error.message()),
                                          Text(error.traceback()), py::bytes(pickle));
  PyErr_SetObject(error_types[""].ptr(), fields.ptr());
}

// Sets Python's exception for one of ours, and throws any other again.
inline void Translate(std::exception_ptr thrown) try {
  std::rethrow_exception(thrown);
} catch (const Signalled&) {
} catch (const PickledError& error) {
  Raise(error, error.pickle);
} catch (const Error& error) {
  Raise(error, "");
}

}  // namespace torch_deploy::python

// These come as tuples, since an instance of a bound class would cost each call a microsecond.
namespace pybind11::detail {

template <>
struct type_caster<torch_deploy::internal::Message> {
  PYBIND11_TYPE_CASTER(torch_deploy::internal::Message, const_name("Message"));

  bool load(handle source, bool) {
    using namespace torch_deploy::python;
    const auto [data, tensors, objects] = source.cast<std::tuple<bytes, list, list>>();
    value.bytes = data;
    for (size_t at = 0; at < tensors.size(); ++at) {
      const auto [capsule, flags] = tensors[at].cast<std::pair<object, uint32_t>>();
      value.tensors.push_back(Borrow(capsule, flags));
    }
    for (size_t at = 0; at < objects.size(); ++at) {
      value.objects.push_back(objects[at].cast<const Target&>().binding->Current());
    }
    return true;
  }
};

template <>
struct type_caster<torch_deploy::CallOptions> {
  PYBIND11_TYPE_CASTER(torch_deploy::CallOptions, const_name("CallOptions"));

  bool load(handle source, bool) {
    using Fields = std::tuple<std::optional<double>, std::optional<uintptr_t>, int>;
    make_caster<Fields> fields;
    if (!fields.load(source, true)) return false;
    const auto [timeout, stream, priority] = cast_op<Fields>(std::move(fields));
    if (timeout)
      value = torch_deploy::CallOptions::timeout(torch_deploy::python::Duration(*timeout));
    if (stream) value.stream = reinterpret_cast<void*>(*stream);
    value.priority = priority;
    return true;
  }
};

}  // namespace pybind11::detail
