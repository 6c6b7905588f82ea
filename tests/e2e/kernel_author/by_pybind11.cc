#include <numpy/arrayobject.h>
#include <pybind11/pybind11.h>

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  if (_import_array() < 0) throw pybind11::error_already_set();
  module.def(
      "scale", [](int count, double factor) { return count * factor; }, pybind11::arg("count"),
      pybind11::arg("factor"), "Multiplies.");
  module.def("dimensions", [](const pybind11::object& array) {
    return PyArray_Check(array.ptr()) ? PyArray_NDIM(reinterpret_cast<PyArrayObject*>(array.ptr()))
                                      : -1;
  });
}
