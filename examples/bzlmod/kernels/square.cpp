#include <ATen/core/Tensor.h>
#include <torch/library.h>

TORCH_LIBRARY(example, library) {
  library.def("square(Tensor input) -> Tensor",
              [](const at::Tensor& input) { return input.mul(input); });
}
