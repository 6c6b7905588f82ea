#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

#ifndef Py_LIMITED_API
#error "py_limited_api must define Py_LIMITED_API."
#endif
static_assert(TORCH_FEATURE_VERSION == TORCH_VERSION_2_10_0);

namespace {
int64_t count(torch::stable::Tensor input) { return input.numel(); }
}  // namespace

STABLE_TORCH_LIBRARY(test_stable, library) { library.def("count(Tensor input) -> int"); }
STABLE_TORCH_LIBRARY_IMPL(test_stable, CPU, library) { library.impl("count", TORCH_BOX(&count)); }
