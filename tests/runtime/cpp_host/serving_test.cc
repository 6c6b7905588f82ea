#include <atomic>
#include <future>
#include <thread>

#include "tests/runtime/cpp_host/test_pool.h"

using namespace std::chrono_literals;

TEST(Deadline, EndsARunningLoopAndLeavesTheInterpreterUsable) {
  td::Pool pool = MakePool(1);
  TakeEvents(pool);
  const td::Error error =
      ErrorOf([&] { pool.lookup(Guest("spin"))(td::CallOptions::timeout(500ms)); });
  EXPECT_EQ(error.kind(), td::Error::Kind::kDeadlineExceeded);
  EXPECT_EQ(TakeEvents(pool), "['interrupted']");
  EXPECT_EQ(pool.stats().timeouts, 1u);
}

TEST(Deadline, LeavesMemoryWithNoDeleterToItsOwner) {
  td::Pool pool = MakePool(1);
  const td::Lease python = pool.acquire();
  python.exec("import time, torch\ndef keep(x):\n  global kept\n  kept = x\n  time.sleep(3600)");
  float values[] = {1, 2, 3};
  const auto odd = td::Tensor::from_blob(values, {2}, td::dtype_of<float>(), td::kCpu, {}, {2});
  python.lookup("torch:neg_")(odd, td::CallOptions::timeout(1min));
  EXPECT_EQ(std::vector<float>(values, values + 3), std::vector<float>({-1, 2, -3}));
  EXPECT_ERROR("TimeoutError", python.lookup("__main__:keep")(odd, td::CallOptions::timeout(1s)));
  values[0] = 9;
  EXPECT_EQ(python.eval("kept").as_tensor().to_vector<float>(), std::vector<float>({-1, -3}));
}

TEST(Deadline, AWaitingCallNeverRuns) {
  td::Pool pool = MakePool(1);
  const td::Replicated counter = pool.replicate(Guest("Counter"));
  td::Lease lease = pool.acquire();
  EXPECT_ERROR("TimeoutError", counter.attr("add")(1, td::CallOptions::timeout(20ms)));
  lease.release();
  EXPECT_ERROR("TimeoutError", counter.attr("add")(1, td::CallOptions::timeout(-1s)));
  EXPECT_EQ(counter().as_int(), 0);
}

TEST(Deadline, PassesWhileAnotherCallsCallbackAndDeleterAreStuck) {
  td::Pool pool = MakePool(1);
  const td::Replicated echo = pool.lookup(Guest("echo"));
  const td::Lease lease = pool.acquire();
  std::promise<void> free;
  const auto stick = [freed = free.get_future().share()] { freed.wait(); };
  static float data[1];
  echo.call_async({td::Tensor::from_blob(data, {1}, stick)}, td::CallOptions::timeout(200ms));
  echo.call_async({1}, td::CallOptions::timeout(200ms)).then([stick](auto&) { stick(); });
  EXPECT_TRUE(echo.call_async({1}, td::CallOptions::timeout(300ms)).wait_for(1min));
  free.set_value();
}

TEST(Lease, ASecondOneThatItsHolderWaitsForIsRefused) {
  td::Pool pool = MakePool(1);
  const td::Lease lease = pool.acquire();
  EXPECT_TRUE(pool.lookup(Guest("echo")).call_async({1}).wait_for(1min));
  EXPECT_EQ(ErrorOf([&] { pool.acquire(); }).kind(), td::Error::Kind::kDeadlock);
}

TEST(Future, CancelsWaitingAndRunningCalls) {
  td::Pool pool = MakePool(1);
  const td::Replicated counter = pool.replicate(Guest("Counter"));
  const td::Future running = pool.lookup(Guest("spin")).call_async();
  const td::Future waiting = counter.attr("add").call_async({1});
  EXPECT_FALSE(running.wait_for(50ms));
  EXPECT_TRUE(waiting.cancel());
  EXPECT_TRUE(running.cancel());
  EXPECT_FALSE(running.cancel());
  EXPECT_EQ(ErrorOf([&] { running.get(); }).kind(), td::Error::Kind::kCancelled);
  EXPECT_EQ(counter().as_int(), 0);
  EXPECT_EQ(pool.stats().cancellations, 2u);
}

TEST(Future, CancellationNeverHitsTheNextCall) {
  td::Pool pool = MakePool(1);
  const td::Replicated echo = pool.lookup(Guest("echo"));
  for (int round = 0; round < 1000; ++round) {
    echo.call_async({0}).cancel();
    ASSERT_EQ(echo(round).as_int(), round);
  }
}

TEST(Future, CallsBackAndRefusesToWaitThere) {
  td::Pool pool = MakePool(1);
  const td::Replicated echo = pool.lookup(Guest("echo"));
  std::promise<std::string> seen;
  td::Lease lease = pool.acquire();
  echo.call_async({"first"}).then([&](const td::Future& done) {
    seen.set_value(done.get().as_string() + ErrorOf([&] { echo(1); }).message());
  });
  lease.release();
  EXPECT_CONTAINS(seen.get_future().get(), "firstA callback cannot wait");
}

TEST(Queue, RefusesWhenFullAndCloseFinishesTheRest) {
  td::PoolOptions options;
  options.queue_limit = 2;
  td::Pool pool = MakePool(1, options);
  const td::Replicated echo = pool.lookup(Guest("echo"));
  const td::Lease lease = pool.acquire();
  const td::Future waiting[] = {echo.call_async({1}), echo.call_async({2})};
  EXPECT_EQ(ErrorOf([&] { echo.call_async({3}); }).kind(), td::Error::Kind::kQueueFull);
  EXPECT_EQ(pool.stats().queue_depth, 2u);
  EXPECT_EQ(pool.stats().busy_interpreters, 1u);
  pool.close();
  EXPECT_TRUE(waiting[0].ready());
  EXPECT_EQ(waiting[1].get().as_int(), 2);
  EXPECT_EQ(pool.stats().rejections, 1u);
}

TEST(Stats, CountCallsErrorsAndTime) {
  td::Pool pool = MakePool(1);
  pool.lookup("time:sleep")(0.05);
  ErrorOf([&] { pool.lookup(Guest("fail"))("x"); });
  const td::Stats stats = pool.stats();
  EXPECT_EQ(stats.calls, 2u);
  EXPECT_EQ(stats.errors, 1u);
  EXPECT_GE(stats.busy_seconds.at(0), 0.05);
  EXPECT_GE(stats.latency.quantile(0.99), 0.05);
  EXPECT_EQ(stats.latency.buckets.back().count, 2u);
}

TEST(Stream, ComputesOnlyWhatIsAskedFor) {
  td::Pool pool = MakePool(1);
  TakeEvents(pool);
  const td::Replicated count_up = pool.lookup(Guest("count_up"));
  for (td::Value number : count_up.stream({1000})) {
    EXPECT_FALSE(pool.try_acquire());
    EXPECT_EQ(pool.lookup("builtins:abs")(number).as_int(), number.as_int());
    if (number.as_int() == 2) break;
  }
  EXPECT_EQ(TakeEvents(pool), "[0, 1, 2, 'closed']");
}

TEST(Stream, ItsReaderCanUseThePoolHoweverSoonAnItemIsReady) {
  td::Pool pool = MakePool(1);
  const td::Replicated range = pool.lookup("builtins:range"), echo = pool.lookup(Guest("echo"));
  for (int round = 0; round < 500; ++round) {
    for (td::Value number : range.stream({1})) ASSERT_EQ(echo(number).as_int(), 0);
  }
}

TEST(Stream, EndsFailsAndTimesOut) {
  td::Pool pool = MakePool(1);
  const td::Replicated count_up = pool.lookup(Guest("count_up"));
  td::Stream one = count_up.stream({1});
  EXPECT_EQ(one.next()->as_int(), 0);
  EXPECT_FALSE(one.next());
  EXPECT_FALSE(one.next());
  td::Stream failing = count_up.stream({5, 0});
  EXPECT_ERROR("broken item", failing.next());
  EXPECT_ERROR("not iterable", pool.lookup("builtins:abs").stream({1}));
  td::Stream endless = pool.lookup("itertools:count").stream({}, td::CallOptions::timeout(100ms));
  EXPECT_ERROR("TimeoutError", while (endless.next()){});
  EXPECT_EQ(pool.acquire(td::CallOptions::timeout(1min)).index(), 0);
}

TEST(Replicate, AFailureInOneInterpreterLeavesNothingInTheOthers) {
  td::Pool pool = MakePool(3);
  for (td::Share share : {td::Share::kNothing, td::Share::kParameters}) {
    EXPECT_ERROR("this one fails", pool.replicate(Guest("Counter"), {}, {{"fail_in", 2}}, {share}));
    for (const auto& count : pool.lookup(Guest("count_alive")).call_all())
      EXPECT_EQ(count.as_int(), 0);
  }
}

TEST(Replicate, ReloadUnderLoadLosesNoRequest) {
  td::Pool pool = MakePool(3);
  const td::Replicated model = pool.replicate(Guest("Counter"), {0});
  std::atomic<int> version = 0, sent = 0, right = 0;
  std::atomic<bool> is_done = false;
  std::vector<std::thread> callers;
  for (int caller = 0; caller < 6; ++caller) {
    callers.emplace_back([&] {
      for (; !is_done; ++sent) {
        const int oldest = version;
        right += model(0.001).as_int() >= oldest;
      }
    });
  }
  for (int next = 1; next <= 3; ++next) {
    model.reload({next});
    version = next;
  }
  EXPECT_ERROR("this one fails", model.reload({9}, {{"fail_in", 1}}));
  is_done = true;
  for (auto& caller : callers) caller.join();
  EXPECT_GT(sent, 0);
  EXPECT_EQ(right, sent);
  for (const auto& value : model.call_all()) EXPECT_EQ(value.as_int(), 3);
  model.close();
  EXPECT_ERROR("The object is closed", model());
  for (const auto& count : pool.lookup(Guest("count_alive")).call_all())
    EXPECT_EQ(count.as_int(), 0);
}

TEST(Replicate, AReloadKeepsTheKeywordsThatItIsNotGiven) {
  const td::Pool pool = MakePool(1);
  const td::Replicated model = pool.replicate(Guest("describe"), {1}, {{"a", 1}, {"b", 1}});
  model.reload({2}, {{"b", 2}});
  model.reload({3});
  EXPECT_EQ(model.get().as_string(), "((3,), {'a': 1, 'b': 2})");
}

TEST(Update, ANewInterpreterRepeatsItWithASnapshotAndNoCallAll) {
  const td::Pool pool = MakePool(1);
  const td::Replicated kept = pool.replicate("builtins:list");
  float values[] = {1, 2};
  kept.attr("append").update({td::Tensor::from_blob(values, {2})});
  values[0] = 9;
  kept.attr("append").call_all({3});
  EXPECT_ERROR("the call_all of \"append\" returned nothing", pool.resize(2));
  pool.restart();
  EXPECT_EQ(kept.attr("__len__")().as_int(), 1);
  EXPECT_EQ(kept.get()[0].as_tensor().to_vector<float>(), std::vector<float>({1, 2}));
}

TEST(Client, CallsThroughThePoolAndFollowsReloads) {
  const td::Pool pool = MakePool(2);
  const td::Replicated stage = pool.replicate(Guest("Counter"), {1});
  const td::Replicated outer = pool.replicate("functools:partial", {stage.client(1min)});
  EXPECT_EQ(outer().as_int(), 1);
  stage.reload({2});
  EXPECT_EQ(outer().as_int(), 2);
  EXPECT_EQ(stage.stats().calls, 2u);
  EXPECT_ERROR("client()", outer(stage.batched()));
}

// Each of these sets x[0] to 1 and waits. Well after its interruption, it sets x[0] to 2.
constexpr const char* kSlowToStop = R"(
import asyncio, time
import torch  # now, as the first tensor would use up a short deadline to import it
class Writer:
    def call(self, x):
        try:
            x[0] = 1
            time.sleep(3600)
        finally:
            time.sleep(0.2)
            x[0] = 2
    async def coroutine(self, x):
        try:
            x[0] = 1
            await asyncio.sleep(3600)
        finally:
            await asyncio.sleep(0.2)
            x[0] = 2
    def stream(self, x):
        try:
            yield x.fill_(1).item()
        finally:
            time.sleep(0.2)
            x[0] = 2
    async def async_stream(self, x):
        try:
            yield x.fill_(1).item()
        finally:
            await asyncio.sleep(0.2)
            x[0] = 2
)";

TEST(BorrowedMemory, IsNoLongerUsedOnceCancelOrCloseHasReturned) {
  const td::Pool pool = MakePool(1);
  pool.acquire().exec(kSlowToStop);
  for (const int concurrency : {1, 2}) {
    const td::Replicated writer =
        pool.replicate("__main__:Writer", {}, {}, {td::Share::kNothing, false, concurrency});
    for (const char* method : {"call", "coroutine"}) {
      float value = 0;
      const td::Future call = writer.attr(method).call_async({td::Tensor::from_blob(&value, {1})});
      while (*static_cast<volatile float*>(&value) == 0) std::this_thread::sleep_for(1ms);
      EXPECT_TRUE(call.cancel());
      EXPECT_EQ(value, 2) << method;
      EXPECT_ERROR("was cancelled", call.get());
    }
    for (const char* method : {"stream", "async_stream"}) {
      float value = 0;
      td::Stream stream = writer.attr(method).stream({td::Tensor::from_blob(&value, {1})});
      EXPECT_EQ(stream.next()->as_double(), 1);
      stream.close();
      EXPECT_EQ(value, 2) << method;
    }
  }
}

TEST(BorrowedMemory, GetsTheSameWritesWithADeadline) {
  const td::Pool pool = MakePool(1);
  pool.acquire().exec("def count(x):\n  while True: yield x.add_(1).item()");
  for (const td::CallOptions& options : {td::CallOptions(), td::CallOptions::timeout(1min)}) {
    float value = 1;
    const auto view = [&] { return td::Tensor::from_blob(&value, {1}); };
    pool.lookup("torch:neg_").call_all({view()}, {}, options);
    EXPECT_EQ(value, -1);
    pool.lookup("operator:iadd").call({view(), view()}, {}, options);
    EXPECT_EQ(value, -2);
    td::Stream stream = pool.lookup("__main__:count").stream({view()}, {}, options);
    stream.next();
    EXPECT_EQ(value, -1);
    value = 10;
    EXPECT_EQ(stream.next()->as_double(), 11);
  }
}

TEST(BorrowedMemory, IsNoLongerUsedOnceACallAllOrAStreamHasTimedOut) {
  const td::Pool pool = MakePool(1);
  pool.acquire().exec(kSlowToStop);
  pool.acquire().exec("def slow_item(x):\n  yield Writer().call(x)");
  float values[] = {0, 0};
  const td::Replicated call = pool.replicate("__main__:Writer").attr("call");
  EXPECT_ERROR("TimeoutError", call.call_all({td::Tensor::from_blob(values, {1})}, {},
                                             td::CallOptions::timeout(2s)));
  EXPECT_EQ(values[0], 2);
  td::Stream stream =
      pool.lookup("__main__:slow_item")
          .stream({td::Tensor::from_blob(values + 1, {1})}, {}, td::CallOptions::timeout(2s));
  EXPECT_ERROR("TimeoutError", stream.next());
  EXPECT_EQ(values[1], 2);
}

TEST(Client, IsRefusedByNameOrReachedByTheOuterDeadline) {
  const td::Pool pool = MakePool(2);
  const auto at = [](int index) { return td::ReplicateOptions{{}, false, 1, {index}}; };
  const td::Replicated nap =
      pool.replicate("functools:partial", {pool.lookup("time:sleep")}, {}, at(1));
  const td::Replicated beside = pool.replicate("functools:partial", {nap.client()}, {}, at(1));
  EXPECT_ERROR("client's call cannot run", beside(0));
  const td::Replicated apart = pool.replicate("functools:partial", {nap.client()}, {}, at(0));
  EXPECT_TRUE(apart(0).is_none());
  EXPECT_ERROR("deadline passed", apart(3600, td::CallOptions::timeout(2s)));
  EXPECT_TRUE(nap(0, td::CallOptions::timeout(1min)).is_none());
  EXPECT_EQ(nap.stats().failed, 2u);
}

TEST(Replicate, SharesParametersAndReportsTheBytes) {
  td::Pool pool = MakePool(3);
  const td::Tensor tokens = td::Tensor::from_vector<int64_t>({1, 5});
  const td::Replicated apart = pool.replicate("tests.runtime.cpp_host.weights_code:Model");
  const size_t weight_bytes = 2048 * 4 * 4 + 2048 * 2, buffer_bytes = 4;
  EXPECT_EQ(apart.memory().shared_bytes, 0u);
  for (const td::Replicated& model :
       {pool.replicate("tests.runtime.cpp_host.weights_code:Model", {}, {},
                       {td::Share::kParameters}),
        pool.replicate("tests.runtime.cpp_host.weights_code:from_shared")}) {
    EXPECT_EQ(model.memory().shared_bytes, weight_bytes);
    EXPECT_EQ(model.memory().private_bytes, 3 * buffer_bytes);
    for (const td::Value& scores : model.call_all({tokens})) {
      EXPECT_EQ(scores.as_tensor().to_vector<float>(),
                apart(tokens).as_tensor().to_vector<float>());
    }
  }
}

TEST(Batching, GivesEachCallerItsOwnRowsOrItsOwnError) {
  td::Pool pool = MakePool(1);
  TakeEvents(pool);
  const td::Replicated batched = pool.lookup(Guest("double_rows")).batched({3, 1h, {0}, true});
  const auto submit = [&](std::vector<float> rows) {
    return batched.call_async({td::Tensor::from_vector(std::move(rows))});
  };
  const auto rows = [](const td::Future& f) {
    return f.get()["doubled"].as_tensor().to_vector<float>();
  };
  const td::Future good[] = {submit({1}), submit({2, 3}), submit({4})};
  EXPECT_EQ(rows(good[1]), std::vector<float>({4, 6}));
  EXPECT_EQ(rows(good[2]), std::vector<float>({8}));
  EXPECT_EQ(TakeEvents(pool), "[1, 3]");

  const td::Future mixed[] = {submit({1}), submit({-1}), submit({5})};
  EXPECT_ERROR("negative input", mixed[1].get());
  EXPECT_EQ(rows(mixed[2]), std::vector<float>({10}));
}

TEST(Batching, WithoutRetryAFailedBatchRunsOnceAndFailsEverybody) {
  td::Pool pool = MakePool(1);
  // The first call of a kind runs alone.
  pool.lookup(Guest("double_rows")).batched({1, 1h, {"rows"}})(td::Tensor::from_vector<float>({1}));
  TakeEvents(pool);
  const td::Replicated batched = pool.lookup(Guest("double_rows")).batched({2, 1h, {"rows"}});
  const td::Future calls[] = {batched.call_async({td::Tensor::from_vector<float>({1})}),
                              batched.call_async({td::Tensor::from_vector<float>({-1})})};
  for (const td::Future& call : calls) {
    const td::Error error = ErrorOf([&] { call.get(); });
    EXPECT_EQ(error.type(), "ValueError");
    EXPECT_CONTAINS(error.message(), "retry_alone");
    EXPECT_EQ((error.message() + error.traceback()).find("negative input"), std::string::npos);
  }
  EXPECT_EQ(TakeEvents(pool), "[2]");
}

TEST(Batching, PadsCallsOfLikeLengthUpToMaxRows) {
  td::Pool pool = MakePool(1);
  td::BatchOptions options{100, 1h};
  options.max_rows = 3;
  options.pad = td::Pad{{{"ids", -1}}, td::Pad::Side::kLeft, {"ids"}};
  const td::Replicated batched = pool.lookup(Guest("with_row_sums")).batched(options);
  std::vector<td::Future> calls;
  {
    const auto lease = pool.acquire();
    for (int64_t length : {2, 90, 4, 91, 3}) {
      const auto ids = td::Tensor::from_vector(std::vector<int64_t>(length, 10), {1, length});
      calls.push_back(batched.call_async({ids}));
    }
  }
  std::vector<int64_t> sums;
  for (const td::Future& call : calls)
    sums.push_back(*call.get()["sums"].as_tensor().data<int64_t>());
  EXPECT_EQ(sums, std::vector<int64_t>({20, 900, 40, 910, 30}));
  EXPECT_EQ(calls[0].get()["ids"].as_tensor().to_vector<int64_t>(), std::vector<int64_t>(2, 10));

  options.pad->fill.clear();
  EXPECT_ERROR("Pad's fill", batched.batched(options));
  options.max_rows = 0;
  EXPECT_ERROR("max_rows", batched.batched(options));
}

TEST(Batching, ALoneCallRunsAfterTheLongestWait) {
  td::Pool pool = MakePool(1);
  const td::Replicated batched = pool.lookup(Guest("echo")).batched({100, 30ms});
  const auto start = td::Clock::now();
  EXPECT_EQ(batched(td::List{"only"})[0].as_string(), "only");
  EXPECT_GE(td::Clock::now() - start, 30ms);
  EXPECT_ERROR("needs tensors or lists", batched(1));
  EXPECT_ERROR("result is a int", pool.lookup("builtins:len").batched()(td::List{1}));
  EXPECT_ERROR("max_batch", batched.batched({0, 1ms}));
}
