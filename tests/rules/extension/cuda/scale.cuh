#pragma once

#include "factor.cuh"

__device__ int scale(int value);
