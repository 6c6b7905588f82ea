#include "scale.cuh"

namespace {
__device__ int offset = 0;  // private symbols are where a path or a process id would show
}

__device__ int scale(int value) { return kFactor * value + offset; }
