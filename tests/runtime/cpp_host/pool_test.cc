#include <pthread.h>

#include <atomic>
#include <cmath>
#include <mutex>
#include <set>
#include <thread>

#include "tests/runtime/cpp_host/test_pool.h"

using namespace std::chrono_literals;

TEST(Pool, EveryInterpreterHoldsItsGilAtOnce) {
  td::Pool pool = MakePool(3);
  pthread_barrier_t barrier;
  pthread_barrier_init(&barrier, nullptr, 3);
  std::set<int64_t> addresses_of_none;
  for (const auto& met :
       pool.lookup(Guest("meet")).call_all({reinterpret_cast<intptr_t>(&barrier)})) {
    EXPECT_EQ(met[0].as_int(), 1);
    addresses_of_none.insert(met[1].as_int());
  }
  EXPECT_EQ(addresses_of_none.size(), 3u);
}

TEST(Pool, AutogradNumpyAndPythonOperatorsBelongToEachInterpreter) {
  const auto results = MakePool(3).lookup(Guest("use_torch")).call_all();
  ASSERT_EQ(results.size(), 3u);
  for (int index = 0; index < 3; ++index) {
    EXPECT_EQ(results[index][0].as_double(), index);
    EXPECT_EQ(results[index][1].as_tensor().to_vector<float>(), std::vector<float>(3, index + 1));
    EXPECT_EQ(results[index][2].as_double(), 4 * index);
  }
}

TEST(Pool, LooksUpAndCallsWithKeywordsAndAttributes) {
  td::Pool pool = MakePool(2);
  EXPECT_EQ(pool.lookup("math:sqrt")(2.0).as_double(), std::sqrt(2.0));
  EXPECT_EQ(pool.lookup("os:path").attr("join")("a", "b").as_string(), "a/b");
  EXPECT_EQ(pool.lookup("math:pi").get().as_double(), M_PI);
  const td::Replicated describe = pool.lookup(Guest("describe"));
  EXPECT_EQ(describe.call(td::Args{1}, td::Kwargs{{"key", "é"}}).as_string(),
            "((1,), {'key': 'é'})");
  EXPECT_EQ(describe(1, td::Kwargs{{"a", nullptr}}, td::CallOptions::timeout(1h)).as_string(),
            "((1,), {'a': None})");
}

TEST(Pool, ManyCallersGetTheirOwnAnswers) {
  td::Pool pool = MakePool(3);
  const td::Replicated echo = pool.lookup(Guest("echo"));
  std::atomic<int> right = 0;
  std::vector<std::thread> callers;
  for (int caller = 0; caller < 16; ++caller) {
    callers.emplace_back([&, caller] {
      for (int n = caller * 1000; n < caller * 1000 + 200; ++n) right += echo(n).as_int() == n;
    });
  }
  for (auto& caller : callers) caller.join();
  EXPECT_EQ(right, 3200);
  EXPECT_EQ(pool.stats().calls, 3200u);
}

TEST(Pool, PythonExceptionsLeaveItServing) {
  td::Pool pool = MakePool(1);
  const td::Error error = ErrorOf([&] { pool.lookup(Guest("fail"))("bad key"); });
  EXPECT_EQ(error.kind(), td::Error::Kind::kPython);
  EXPECT_EQ(error.type(), "KeyError");
  EXPECT_CONTAINS(error.traceback(), "raise KeyError(message)");
  EXPECT_EQ(ErrorOf([&] { pool.lookup("sys:exit")(3); }).type(), "SystemExit");
  EXPECT_EQ(ErrorOf([&] { pool.acquire().exec("raise KeyboardInterrupt"); }).type(),
            "KeyboardInterrupt");
  EXPECT_EQ(ErrorOf([&] { pool.acquire().exec("def ("); }).type(), "SyntaxError");
  EXPECT_EQ(ErrorOf([&] { pool.lookup("json:loads")("{"); }).type(),
            "json.decoder.JSONDecodeError");
  EXPECT_ERROR("inconsistent tensor size",
               pool.acquire().exec("import torch; torch.ones(2) @ torch.ones(3)"));
  EXPECT_ERROR("\\ud800", pool.acquire().exec("raise ValueError('\\ud800')"));
  EXPECT_EQ(pool.lookup("builtins:abs")(-4).as_int(), 4);
}

TEST(Pool, BadNamesAndOptionsSayWhatToDo) {
  td::Pool pool = MakePool(1);
  EXPECT_ERROR("No module named 'no_such'. Add the target", pool.replicate("no_such.model:load"));
  EXPECT_ERROR("has no attribute 'nope'", pool.lookup("math:nope"));
  EXPECT_ERROR("'package.module:name'", pool.lookup("math.sqrt"));
  EXPECT_ERROR("no interpreter 1 in a pool of 1", pool.acquire_at(1));
  EXPECT_ERROR("at least 1", MakePool(0));
  EXPECT_ERROR("there is room for", MakePool(100000));
  td::PoolOptions options;
  options.python_paths = {"/no/such/folder"};
  EXPECT_ERROR("/no/such/folder does not exist", td::Pool{options});
  options = {};
  options.variant = "rocm";
  EXPECT_ERROR("'rocm' is not linked into this program. It has: cpu", td::Pool{options});
  options = {};
  options.devices = {"cuda"};
  EXPECT_ERROR("--config=cuda", td::Pool{options});
}

TEST(Pool, GetsNothingOfAClosedPoolsState) {
  td::Pool first = MakePool(1);
  first.acquire().exec("import torch; torch.set_grad_enabled(False)");
  const td::Replicated stale = first.replicate(Guest("Counter"));
  first.close();
  EXPECT_EQ(ErrorOf([&] { stale(); }).kind(), td::Error::Kind::kClosed);
  EXPECT_EQ(ErrorOf([&] { first.acquire(); }).kind(), td::Error::Kind::kClosed);

  td::Pool second = MakePool(1);
  EXPECT_EQ(ErrorOf([&] { second.acquire().eval("torch"); }).type(), "NameError");
  EXPECT_TRUE(second.lookup("torch:is_grad_enabled")().as_bool());
  EXPECT_EQ(second.lookup(Guest("count_alive"))().as_int(), 0);
}

TEST(Pool, ReplacesAnInterpreterAfterMaxTasksPerChild) {
  td::PoolOptions options;
  options.max_tasks_per_child = 2;
  const td::Pool pool = MakePool(1, options);
  const td::Replicated next = pool.replicate("itertools:count").attr("__next__");
  for (const int expected : {0, 1, 0, 1, 0}) EXPECT_EQ(next().as_int(), expected);
}

TEST(Pool, AppliesThreadsInferenceModeAndTheLogSink) {
  EXPECT_EQ(MakePool(1).lookup("torch:get_num_threads")().as_int(), 1);
  std::vector<td::LogRecord> records;
  td::PoolOptions options;
  options.intra_op_threads = 2;
  options.inference_mode = true;
  options.log_sink = [&](const td::LogRecord& record) { records.push_back(record); };
  td::Pool pool = MakePool(2, options);
  EXPECT_EQ(pool.lookup("torch:get_num_threads")().as_int(), 2);
  EXPECT_TRUE(pool.lookup("torch:is_inference_mode_enabled")().as_bool());
  EXPECT_FALSE(pool.replicate("torch:is_inference_mode_enabled").get().as_bool());
  pool.acquire_at(1).lookup(Guest("warn"))("100% hot");
  ASSERT_EQ(records.size(), 1u);
  EXPECT_EQ(
      std::tie(records[0].interpreter, records[0].level, records[0].logger, records[0].message),
      std::make_tuple(1, 30, "model", "100% hot"));
}

TEST(Lease, KeepsStateAndExcludesOtherCalls) {
  td::Pool pool = MakePool(2);
  const td::Replicated index = pool.lookup(Guest("index"));
  td::Lease python = pool.acquire_at(0);
  python.exec("import torch");
  EXPECT_EQ(python.eval("torch.ones(2).numel()").as_int(), 2);
  EXPECT_EQ(index().as_int(), 1);
  EXPECT_EQ(python.local(index)().as_int(), 0);

  std::optional<td::Lease> other = pool.try_acquire();
  ASSERT_TRUE(other);
  EXPECT_EQ(other->index(), 1);
  EXPECT_FALSE(pool.try_acquire());
  EXPECT_EQ(ErrorOf([&] { pool.acquire(td::CallOptions::timeout(10ms)); }).type(), "TimeoutError");
  const td::Future waiting = index.call_async();
  EXPECT_FALSE(waiting.wait_for(50ms));
  const td::Object bound = other->local(index);
  other.reset();
  EXPECT_EQ(waiting.get().as_int(), 1);
  EXPECT_ERROR("The lease has ended", bound());
}

TEST(Lease, ItsThreadDoesNotWaitForItself) {
  td::Pool pool = MakePool(1);
  td::Lease python = pool.acquire();
  EXPECT_EQ(pool.replicate(Guest("Counter"), {7})().as_int(), 7);
  pool.close();
  EXPECT_ERROR("closed", python.eval("1"));
}

TEST(Handle, SendsCallsToItsInterpreter) {
  td::Pool pool = MakePool(3);
  td::Value counter = pool.acquire_at(2).lookup(Guest("Counter"))(10);
  ASSERT_TRUE(counter.is_handle());
  EXPECT_EQ(counter.attr("add")(5).as_int(), 15);
  EXPECT_EQ(pool.lookup("builtins:getattr")(counter, "value").as_int(), 15);
  EXPECT_ERROR("lives in interpreter 2", pool.acquire_at(0).lookup("builtins:id")(counter));
  EXPECT_ERROR("another pool", MakePool(1).lookup("builtins:id")(counter));
  counter = {};
  pool.lookup("gc:collect").call_all();
  EXPECT_EQ(pool.lookup(Guest("count_alive")).call_all()[2].as_int(), 0);
}
