// The CUDA payload, on any machine.
#include "tests/runtime/cpp_host/test_pool.h"

TEST(CudaPayload, RunsCpuCodeOnCudaTorch) {
  td::Pool pool = MakePool(2);
  EXPECT_TRUE(pool.lookup("torch.version:cuda").get().is_string());
  const auto results = pool.lookup(Guest("use_torch")).call_all();
  EXPECT_EQ(results[1][1].as_tensor().to_vector<float>(), std::vector<float>(3, 2));
}

TEST(CudaPayload, InterpretersShareOneCopyOfTheCudaLibraries) {
  td::Pool pool = MakePool(2);
  const char* address_of =
      "import ctypes, torch\n"
      "def address(library, name):\n"
      "  return ctypes.cast(getattr(ctypes.CDLL(library), name), ctypes.c_void_p).value";
  std::vector<td::Value> addresses;
  for (int index : {0, 1}) {
    const td::Lease python = pool.acquire_at(index);
    python.exec(address_of);
    addresses.push_back(python.eval(
        "address('libtorch_cuda.so', 'cudaMalloc'), address('libtorch_cuda.so', 'cublasSgemm_v2'),"
        "address('libc10_cuda.so', '_ZN3c104cuda12device_countEv')"));
  }
  EXPECT_NE(addresses[0][0].as_int(), addresses[1][0].as_int());  // libcudart is the exception.
  EXPECT_EQ(addresses[0][1].as_int(), addresses[1][1].as_int());
  EXPECT_NE(addresses[0][2].as_int(), addresses[1][2].as_int());
}

TEST(CudaPayload, AMissingGpuIsAClearError) {
  td::PoolOptions options;
  options.devices = {"cuda:99"};
  const td::Error error = ErrorOf([&] { td::Pool pool(options); });
  EXPECT_EQ(error.kind(), td::Error::Kind::kSetup);
  EXPECT_CONTAINS(error.what(), "The device 'cuda:99' was asked for, but");
  EXPECT_CONTAINS(error.what(), "Use the device 'cpu'");
  EXPECT_EQ(MakePool(1).lookup("builtins:abs")(-1).as_int(), 1);
}
