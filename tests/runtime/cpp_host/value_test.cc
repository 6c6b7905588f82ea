#include <limits>
#include <thread>

#include "tests/runtime/cpp_host/test_pool.h"

TEST(Value, EveryKindCrossesBothWays) {
  td::Pool pool = MakePool(1);
  const std::string text("a\0é", 4);
  const td::Value sent = td::Tuple{nullptr,
                                   true,
                                   std::numeric_limits<int64_t>::min(),
                                   0.1,
                                   text,
                                   td::Bytes{"\xff"},
                                   td::List{1, td::List{}},
                                   td::Dict{{"key", 1}, {2, td::Tuple{}}}};
  const std::string expected =
      "(None, True, -9223372036854775808, 0.1, 'a\\x00é', b'\\xff', [1, []], {'key': 1, 2: ()})";
  EXPECT_EQ(pool.lookup("builtins:repr")(sent).as_string(), expected);
  const td::Value back = pool.lookup(Guest("echo"))(sent);
  EXPECT_EQ(pool.lookup("builtins:repr")(back).as_string(), expected);
  EXPECT_EQ(back[4].as_string(), text);
  EXPECT_EQ(back[7]["key"].as_int(), 1);
}

TEST(Value, MappingsTuplesAndNumpyScalarsBecomePlain) {
  td::Pool pool = MakePool(1);
  const td::Value value = pool.lookup(Guest("mixed_containers"))();
  EXPECT_TRUE(value["point"].is_tuple());
  EXPECT_EQ(value["scalar"].as_double(), 0.5);
  EXPECT_EQ(value["huge"].attr("bit_length")().as_int(), 71);
}

TEST(Value, MisuseNamesTheKindsAndThePlace) {
  EXPECT_ERROR("is a string, not an int", td::Value("1").as_int());
  EXPECT_ERROR("no item 1 among 1", td::Value(td::List{1})[1]);
  EXPECT_ERROR("no key 'x'", td::Value(td::Dict{})["x"]);
  EXPECT_ERROR("over INT64_MAX", td::Value{~uint64_t{0}});

  td::Pool pool = MakePool(1);
  const td::Replicated describe = pool.lookup(Guest("describe"));
  EXPECT_ERROR("args[1]['k'][0] cannot cross: the string is not UTF-8",
               describe(1, td::Dict{{"k", td::List{"\xff"}}}));
  td::Value deep;
  for (int depth = 0; depth < 100; ++depth) deep = td::Value(td::List(1, deep));
  EXPECT_TRUE(pool.lookup(Guest("echo"))(deep).is_list());
  EXPECT_ERROR("kwargs['x'] is nested over 100 deep",
               describe(td::Kwargs{{"x", td::List(1, deep)}}));
  td::Lease python = pool.acquire();
  python.exec("loop = [0]; loop.append(loop)");
  EXPECT_ERROR("the list contains itself", python.eval("loop"));
  EXPECT_ERROR("result['a'] cannot cross: the str", python.eval("{'a': '\\ud800'}"));
}

TEST(Tensor, CrossesWithoutACopy) {
  td::Pool pool = MakePool(1);
  float data[] = {1, 2, 3, 4, 5, 6};
  int deletions = 0;
  {
    const td::Tensor input = td::Tensor::from_blob(data, {2, 3}, [&] { ++deletions; });
    pool.lookup("torch:Tensor.mul_")(input, 10);
    const td::Tensor transposed = pool.lookup("torch:t")(input).as_tensor();
    EXPECT_EQ(transposed.data<float>(), data);
    EXPECT_EQ(transposed.shape(), td::Shape({3, 2}));
    EXPECT_FALSE(transposed.is_contiguous());
    EXPECT_EQ(transposed.to_vector<float>(), std::vector<float>({10, 40, 20, 50, 30, 60}));
    EXPECT_ERROR("holds float32, not int64", transposed.data<int64_t>());
    EXPECT_EQ(deletions, 0);
  }
  pool.close();
  EXPECT_EQ(deletions, 1);
}

TEST(Tensor, AnArgumentThatPythonDropsIsFreedByTheEndOfTheCall) {
  td::Pool pool = MakePool(1);
  int32_t data[] = {1, 2};
  bool is_freed = false;
  pool.lookup("builtins:len")(td::Tensor::from_blob(data, {2}, [&] { is_freed = true; }));
  EXPECT_TRUE(is_freed);
}

TEST(Tensor, KeepsItsKindItsTypeAndItsValues) {
  td::Pool pool = MakePool(1);
  td::Lease python = pool.acquire();
  python.exec("import numpy, torch");
  const td::Object repr = python.lookup("builtins:repr");
  for (const char* source :
       {"numpy.arange(4)[::-1]", "numpy.zeros((0, 2))", "numpy.array(True)", "torch.tensor(2.5)",
        "torch.ones(2, dtype=torch.bfloat16)", "torch.tensor([1j]).conj()", "torch.empty(0, 3)",
        "torch.ones(1).expand(3)", "torch.tensor([True, False])"}) {
    const td::Value value = python.eval(source);
    EXPECT_TRUE(value.is_tensor()) << source;
    EXPECT_EQ(repr(value).as_string(),
              python.eval(std::string("repr(") + source + ")").as_string());
  }
  EXPECT_EQ(python.eval("numpy.arange(3)[::-1]").as_tensor().to_vector<int64_t>(),
            std::vector<int64_t>({2, 1, 0}));
  EXPECT_EQ(repr(python.eval("torch.nn.Parameter(torch.ones(1))")).as_string(), "tensor([1.])");
  EXPECT_TRUE(python.eval("numpy.frombuffer(b'ab', 'u1')").as_tensor().is_read_only());
  EXPECT_TRUE(python.eval("numpy.array(['text'])").is_handle());
  EXPECT_TRUE(python.eval("torch.eye(2).to_sparse()").is_handle());
}

TEST(Tensor, CallsWithOnlyTensorsReturnAndFailAsOthersDo) {
  td::Pool pool = MakePool(1);
  td::Lease python = pool.acquire();
  python.exec("import torch; kept = torch.ones(2)");
  const td::Tensor input = td::Tensor::from_vector<float>({1, 2});
  const auto apply = [&](const std::string& body) {
    return python.eval("lambda x, y: " + body).as_handle()(input, input);
  };
  EXPECT_EQ(apply("x + y").as_tensor().to_vector<float>(), std::vector<float>({2, 4}));
  EXPECT_EQ(apply("(x * 1j).conj().imag").as_tensor().to_vector<float>(),
            std::vector<float>({-1, -2}));
  EXPECT_EQ(apply("[x.requires_grad_() * y]")[0].as_tensor().to_vector<float>()[1], 4);
  EXPECT_TRUE(apply("x.to_sparse()").is_handle());
  EXPECT_ERROR("ZeroDivisionError", apply("1 // 0"));
  const td::Tensor kept = apply("kept").as_tensor();
  python.exec("kept.set_(torch.zeros(2)); reuse = [torch.zeros(2) for _ in range(100)]");
  EXPECT_EQ(kept.to_vector<float>(), std::vector<float>({1, 1}));
}

TEST(Tensor, AResultMovesIfItIsFreshOrLentAndIsOtherwiseCopied) {
  td::Pool pool = MakePool(1);
  td::Lease python = pool.acquire();
  python.exec(
      "import numpy, torch, torch_deploy; kept = torch.ones(9); array = numpy.ones(9, 'f')");
  const td::Value fresh = python.eval("(lambda x: (x, x.data_ptr()))(kept + 1)");
  EXPECT_EQ(reinterpret_cast<intptr_t>(fresh[0].as_tensor().data()), fresh[1].as_int());
  const td::Value results = python.eval("kept[:1], array[:1], torch_deploy.lend(kept)[:1]");
  python.exec("kept += 1; array += 1; kept.resize_(10**6); [torch.zeros(9) for _ in range(99)]");
  for (int index : {0, 1, 2}) {
    EXPECT_EQ(results[index].as_tensor().to_vector<float>()[0], index == 2 ? 2 : 1) << index;
  }
}

TEST(Tensor, BadShapesAreRefused) {
  EXPECT_ERROR("has 6 elements, but the vector has 2",
               td::Tensor::from_vector<float>({1, 2}, {2, 3}));
  EXPECT_ERROR("negative", td::Tensor::from_vector<float>({1}, {-1}));
  EXPECT_ERROR("null pointer", td::Tensor::from_blob<float>(nullptr, {1}));
}

TEST(Tensor, OutlivesItsPoolAndIsFreedOnAnyThread) {
  auto tensor = std::make_unique<td::Tensor>(MakePool(1).lookup("torch:arange")(3).as_tensor());
  const td::Tensor again = td::Tensor::from_dlpack(tensor->to_dlpack());
  std::thread([&] { tensor.reset(); }).join();
  EXPECT_EQ(MakePool(2).lookup("torch:sum")(again).as_tensor().to_vector<int64_t>()[0], 3);
}

TEST(Tensor, InterpretersThatFreeEachOthersArraysDoNotDeadlock) {
  td::Pool pool = MakePool(2);
  const td::Lease leases[] = {pool.acquire_at(0), pool.acquire_at(1)};
  for (int side : {0, 1}) leases[side].exec("import numpy; kept = []; freed = []; import weakref");
  for (int side : {0, 1}) {
    const td::Value arrays = leases[side].eval(
        "[(a := numpy.ones(8), weakref.finalize(a, freed.append, 1))[0] for _ in range(2000)]");
    leases[1 - side].lookup("__main__:kept.extend")(arrays);
    leases[side].exec("del a");
  }
  const td::Object clear[] = {leases[0].lookup("__main__:kept.clear"),
                              leases[1].lookup("__main__:kept.clear")};
  const td::Future clearing[] = {clear[0].call_async(), clear[1].call_async()};
  for (const td::Future& each : clearing) each.get();
  for (const td::Lease& lease : leases) EXPECT_EQ(lease.eval("len(freed)").as_int(), 2000);
}
