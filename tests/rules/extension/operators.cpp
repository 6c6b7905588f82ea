#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <torch/library.h>

namespace {

at::Tensor twice(const at::Tensor& input) { return input.add(input); }

int64_t threads_used(int64_t threads) {
  at::set_num_threads(threads);
  std::atomic<int64_t> calls = 0;
  at::parallel_for(0, 1000, 1, [&](int64_t, int64_t) { ++calls; });
  return calls;
}

TORCH_LIBRARY(test_operators, library) {
  library.def("twice", &twice);
  library.def("threads_used", &threads_used);
}

}  // namespace
