#include "tests/rules/extension/cuda/split.cuh"

static __device__ int calls;

namespace {
__global__ void report(int* values) {
#ifdef __CUDA_ARCH__
  values[0] = __CUDA_ARCH__ + calls++;
#endif
}
}  // namespace

template <typename T>
__global__ void multiply(T* values) {
  values[1] *= kFactor;
}

// Returns CUDA's error, and the architecture that ran in values[0].
extern "C" int launch(int* values) {
  report<<<1, 1>>>(values);
  multiply<<<1, 1>>>(values);
  return cudaDeviceSynchronize();
}
