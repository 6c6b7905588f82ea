#include <hip/hip_runtime.h>

#ifndef WITH_ROCM
#error "The ROCm variant must define WITH_ROCM."
#endif

__global__ void add_one(float* values) { values[threadIdx.x] += 1; }

void launch_add_one(float* values, int count) { add_one<<<1, count>>>(values); }
