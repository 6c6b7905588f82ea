#include <ATen/Parallel.h>

#include "operators.h"

namespace dilated_conv {

struct Cpu {
  template <typename Element, typename T>
  static void fill(const Geometry& g, const T* left, const T* right, at::Tensor& result) {
    T* values = result.mutable_data_ptr<T>();
    at::parallel_for(0, result.numel(), /*grain_size=*/256, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) values[i] = Element::at(g, left, right, i);
    });
  }
};

TORCH_LIBRARY(dilated_conv, library) {
  library.def(
      "forward(Tensor input, Tensor weight, int[] stride, int[] padding, int[] dilation)"
      " -> Tensor");
  library.def(
      "backward(Tensor grad, Tensor input, Tensor weight, int[] stride, int[] padding,"
      " int[] dilation) -> (Tensor, Tensor)");
}

TORCH_LIBRARY_IMPL(dilated_conv, CPU, library) { register_kernels<Cpu>(library); }

}  // namespace dilated_conv
