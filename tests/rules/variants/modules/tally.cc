#include <ATen/core/Tensor.h>
#include <pybind11/pybind11.h>
#include <torch/library.h>

extern "C" int next_step();

namespace {

int64_t total = 0;

at::Tensor Add(const at::Tensor& values) {
  total += values.numel();
  return values.add(total);
}

}  // namespace

TORCH_LIBRARY(tally, library) { library.def("add", Add); }

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("total", [] { return total; });
  module.def("next_step", next_step);
}
