// Task and call() of _native.pyi. Every call uses them several times, and through pybind11's
// dispatch each use would take longer than the work itself.
#pragma once

#include <pybind11/pybind11.h>

#include "interpreter/host/scheduling/task.h"

namespace torch_deploy::python {

void AddTaskType(pybind11::module_& module);
// A new reference. None stands for no task.
PyObject* WrapTask(std::shared_ptr<internal::Task> task);
// Null if it is something else.
std::shared_ptr<internal::Task> UnwrapTask(pybind11::handle object);

}  // namespace torch_deploy::python

namespace pybind11::detail {

template <>
struct type_caster<std::shared_ptr<torch_deploy::internal::Task>> {
  PYBIND11_TYPE_CASTER(std::shared_ptr<torch_deploy::internal::Task>, const_name("Task"));

  bool load(handle source, bool) { return !!(value = torch_deploy::python::UnwrapTask(source)); }
  static handle cast(std::shared_ptr<torch_deploy::internal::Task> task, return_value_policy,
                     handle) {
    return torch_deploy::python::WrapTask(std::move(task));
  }
};

}  // namespace pybind11::detail
