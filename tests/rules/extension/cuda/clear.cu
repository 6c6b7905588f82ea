__global__ void clear(int* value) { *value = 0; }

// From cuda_copts, as they were written.
constexpr int kPair[] = {PAIR};
static_assert(sizeof(kPair) == 2 * sizeof(int) && kPair[1] == 3);
static_assert(sizeof(PRICE) == sizeof("$PRICE") && TWICE(2) == 4);
