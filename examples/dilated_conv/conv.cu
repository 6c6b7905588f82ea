#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include "operators.h"

namespace dilated_conv {

constexpr int kThreads = 256;

template <typename Element, typename T>
__global__ void fill_kernel(Geometry g, const T* left, const T* right, T* values, int64_t count) {
  const int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i < count) values[i] = Element::at(g, left, right, i);
}

struct Gpu {
  template <typename Element, typename T>
  static void fill(const Geometry& g, const T* left, const T* right, at::Tensor& result) {
    const c10::cuda::CUDAGuard guard(result.device());
    const int64_t blocks = (result.numel() + kThreads - 1) / kThreads;
    fill_kernel<Element><<<blocks, kThreads, 0, c10::cuda::getCurrentCUDAStream()>>>(
        g, left, right, result.mutable_data_ptr<T>(), result.numel());
    C10_CUDA_KERNEL_LAUNCH_CHECK();
  }
};

TORCH_LIBRARY_IMPL(dilated_conv, CUDA, library) { register_kernels<Gpu>(library); }

}  // namespace dilated_conv
