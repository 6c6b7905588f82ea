#include <cuda/std/array>

#include "scale.cuh"

template <typename Function>
__global__ void apply(int* value, Function function) {
  *value = function();
}

const char* device_text() { return TEXT; }

// Calls a device function of another target, from an extended lambda. Returns -1 on failure.
int scale_on_gpu(int value) {
  int* slot = nullptr;
  int result = -1;
  if (cudaMalloc(&slot, sizeof(int)) != cudaSuccess) return result;
  apply<<<1, 1>>>(slot, [=] __device__ { return scale(cuda::std::array<int, 1>{value}[0]); });
  if (cudaGetLastError() == cudaSuccess) {
    cudaMemcpy(&result, slot, sizeof(int), cudaMemcpyDeviceToHost);
  }
  cudaFree(slot);
  return result;
}
