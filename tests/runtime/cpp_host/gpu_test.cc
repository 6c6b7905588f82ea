// The CUDA payload, on a GPU.
#include <dlfcn.h>

#include <set>

#include "tests/runtime/cpp_host/test_pool.h"

namespace {

std::string Gpu(const std::string& name) { return "tests.runtime.cpp_host.gpu_code:" + name; }

td::Pool GpuPool(int interpreters) {
  td::PoolOptions options;
  options.devices = {"cuda"};
  return MakePool(interpreters, options);
}

// The host's own use of the GPU, through the driver.
template <class... Arguments>
void Driver(const char* function, Arguments... arguments) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  ASSERT_EQ(reinterpret_cast<int (*)(Arguments...)>(dlsym(library, function))(arguments...), 0)
      << function;
}

void* NewHostStream() {
  void *context, *stream;
  Driver("cuDevicePrimaryCtxRetain", &context, 0);
  Driver("cuCtxSetCurrent", context);
  Driver("cuStreamCreate", &stream, /*CU_STREAM_NON_BLOCKING*/ 1u);
  return stream;
}

std::vector<float> ReadOn(void* stream, const td::Value& value) {
  const td::Tensor tensor = value.as_tensor();
  EXPECT_EQ(tensor.device().device_type, kDLCUDA);
  std::vector<float> values(tensor.numel());
  Driver("cuMemcpyDtoHAsync_v2", values.data(), tensor.data(), values.size() * sizeof(float),
         stream);
  Driver("cuStreamSynchronize", stream);
  return values;
}

}  // namespace

TEST(Gpu, InterpretersHaveOneContextAndAStreamEach) {
  td::Pool pool = MakePool(3);
  EXPECT_EQ(pool.lookup("torch_deploy:current_device")().as_string(), "cuda:0");
  std::set<int64_t> contexts, streams;
  for (const td::Value& identity : pool.lookup(Gpu("identity")).call_all()) {
    contexts.insert(identity[0].as_int());
    streams.insert(identity[1].as_int());
  }
  EXPECT_EQ(contexts.size(), 1u);
  EXPECT_EQ(streams.size(), 3u);
  EXPECT_EQ(streams.count(0), 0u);
}

TEST(Gpu, ServesAModelWithSharedWeightsAsTheCpuDoes) {
  td::Pool pool = GpuPool(3);
  const td::Replicated model = pool.replicate(Gpu("build"), {"cuda"}, {}, {td::Share::kParameters});
  EXPECT_GT(model.memory().shared_bytes, 0u);
  EXPECT_EQ(model.memory().private_bytes, 0u);
  const td::Value request = pool.lookup("torch:randn")(2, 8, 32);
  const auto expected =
      pool.replicate(Gpu("build"), {"cpu"})(request).as_tensor().to_vector<float>();
  void* stream = NewHostStream();
  for (const td::Value& answer : model.call_all({request})) {
    const std::vector<float> values = ReadOn(stream, answer);
    ASSERT_EQ(values.size(), expected.size());
    for (size_t at = 0; at < values.size(); ++at) ASSERT_NEAR(values[at], expected[at], 1e-3);
  }
}

TEST(Gpu, AResultIsReadyWhenTheCallReturns) {
  td::Pool pool = GpuPool(1);
  void* stream = NewHostStream();
  const td::Value result = pool.lookup(Gpu("late_full"))(7);
  EXPECT_EQ(ReadOn(stream, result), std::vector<float>(4, 7));
  EXPECT_TRUE(pool.lookup(Gpu("late_fill"))(result, 8).is_none());
  EXPECT_EQ(ReadOn(stream, result), std::vector<float>(4, 8));
}

TEST(Gpu, ANamedStreamOrdersWorkWithoutWaiting) {
  td::Pool pool = GpuPool(2);
  td::CallOptions options;
  options.stream = NewHostStream();
  const td::Lease first = pool.acquire_at(0), second = pool.acquire_at(1);
  const td::Object produce = first.lookup(Gpu("late_full")), add = second.lookup("torch:add");
  add(produce(1), 1);
  const td::Value produced = produce(5, options);
  EXPECT_FALSE(first.lookup(Gpu("is_idle"))().as_bool());
  EXPECT_EQ(ReadOn(*options.stream, add(produced, 1, options)), std::vector<float>(4, 6));
}

TEST(Gpu, AnArgumentLivesUntilTheKernelsThatReadItHaveRun) {
  td::Pool pool = GpuPool(1);
  td::CallOptions options;
  options.stream = NewHostStream();
  void *other_stream = NewHostStream(), *memory;
  Driver("cuMemAlloc_v2", &memory, size_t{16});
  Driver("cuMemsetD32_v2", memory, /*1.0f*/ 0x3f800000u, size_t{4});
  Driver("cuCtxSynchronize");
  const auto wipe = [=] { Driver("cuMemsetD32Async", memory, 0u, size_t{4}, other_stream); };
  const td::Replicated late_copy = pool.lookup(Gpu("late_copy"));
  const td::Value copy = late_copy(
      td::Tensor::from_blob(memory, {4}, td::dtype_of<float>(), {kDLCUDA, 0}, wipe), options);
  EXPECT_EQ(ReadOn(*options.stream, copy), std::vector<float>(4, 1));
}

TEST(Gpu, RunningOutOfMemoryLeavesThePoolServing) {
  td::Pool pool = GpuPool(1);
  EXPECT_EQ(ErrorOf([&] { pool.lookup(Gpu("exhaust_memory"))(); }).type(),
            "torch.OutOfMemoryError");
  EXPECT_EQ(ReadOn(NewHostStream(), pool.lookup(Gpu("late_full"))(1)), std::vector<float>(4, 1));
}
