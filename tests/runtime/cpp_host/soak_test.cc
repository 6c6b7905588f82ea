// With FULL_SOAK set these run at full size, and otherwise at one that CI can afford.
#include <gtest/gtest.h>

#include <atomic>
#include <iostream>
#include <random>
#include <thread>

#include "interpreter/host/api/value_codec.h"
#include "tests/runtime/cpp_host/usage.h"
#include "tests/support/errors.h"

namespace td = torch_deploy;
using namespace std::chrono_literals;

namespace {

const bool kIsFullSize = getenv("FULL_SOAK");
const std::string kGuest = "tests.runtime.cpp_host.guest_code:";
const std::string kSoak = "tests.runtime.cpp_host.soak_code:";

td::Pool OpenPool() {
  td::PoolOptions options;
  options.interpreters = 2;
  return td::Pool(options);
}

void ExpectGrowthBelow(double mebibytes, const Usage& warm) {
  const Usage now;
  std::cout << "MiB after warm-up: " << warm.mebibytes << ", at the end: " << now.mebibytes << "\n";
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)  // They keep what is freed.
  EXPECT_LT(now.mebibytes - warm.mebibytes, mebibytes);
#endif
  EXPECT_LE(now.descriptors, warm.descriptors);
}

td::Value RandomValue(std::mt19937_64& random, int depth) {
  const auto fill = [&](auto items) {
    for (int count = random() % 4; count > 0; --count)
      items.push_back(RandomValue(random, depth + 1));
    return items;
  };
  switch (random() % (depth < 3 ? 9 : 6)) {
    case 0:
      return {};
    case 1:
      return random() % 2 == 0;
    case 2:
      return static_cast<int64_t>(random());
    case 3:
      return static_cast<int64_t>(random()) / 7.0;
    case 4:
      return "é" + std::string(random() % 50, random() % 128);
    case 5:
      return td::Bytes{std::string(random() % 50, random())};
    case 6:
      return fill(td::List{});
    case 7:
      return fill(td::Tuple{});
  }
  return td::Dict{{"key", RandomValue(random, depth + 1)}, {7, RandomValue(random, depth + 1)}};
}

// Makes one call of a random kind, and checks its answer.
class Mix {
 public:
  void Call(std::mt19937_64& random) {
    const int64_t number = random() % 1000000;
    const int kind = random() % 100;
    if (kind < 30) return Echo(RandomValue(random, 0));
    if (kind < 50) return Double(model, number);
    if (kind < 60) return Double(batched_, number);
    if (kind < 80) return Tag(number);
    if (kind < 94) return Fail(number);
    const std::chrono::microseconds delay(random() % 8000);
    if (kind < 95) return number % 2 ? Cancel(delay) : TimeOut(delay);
    if (kind < 97) return ReadStream(number);
    if (kind < 99) return UseHandle(number);
    ASSERT_EQ(pool.acquire().eval(std::to_string(number)).as_int(), number);
  }

  const td::Pool pool = OpenPool();
  const td::Replicated model = pool.replicate(kSoak + "Model", td::Args{0});
  std::atomic<int64_t> version = 0;
  std::atomic<uint64_t> failures = 0, cancellations = 0, timeouts = 0;

 private:
  void Echo(const td::Value& value) { ASSERT_EQ(Encoded(echo_(value)), Encoded(value)); }
  static std::string Encoded(const td::Value& value) {
    return td::internal::EncodeArguments({value}).bytes;
  }
  static void Double(const td::Object& target, float number) {
    const td::Value result = target(td::Tensor::from_vector(std::vector{number}));
    ASSERT_EQ(result.as_tensor().to_vector<float>(), std::vector{2 * number});
  }
  void Tag(int64_t number) {
    const int64_t oldest = version;
    const td::Value result = model.attr("tag").call_async({number}).get();
    ASSERT_EQ(result[0].as_int(), number);
    ASSERT_GE(result[1].as_int(), oldest);
  }
  void Fail(int64_t number) {
    ASSERT_EQ(ErrorOf([&] { fail_(number); }).message(), std::to_string(number));
    ++failures;
  }
  void Cancel(td::Clock::duration delay) {
    const td::Future call = spin_.call_async();
    ASSERT_FALSE(call.wait_for(delay));
    ASSERT_TRUE(call.cancel());
    ASSERT_EQ(ErrorOf([&] { call.get(); }).kind(), td::Error::Kind::kCancelled);
    ++cancellations;
  }
  void TimeOut(td::Clock::duration limit) {
    const td::Error error = ErrorOf([&] { spin_(td::CallOptions::timeout(limit)); });
    ASSERT_EQ(error.kind(), td::Error::Kind::kDeadlineExceeded);
    ++timeouts;
  }
  void ReadStream(int64_t start) {
    td::Stream stream = count_from_.stream({start});
    for (int step = 0; step < 2; ++step) ASSERT_EQ(stream.next()->as_int(), start + step);
  }
  void UseHandle(int64_t start) { ASSERT_EQ(counter_(start).attr("add")(1).as_int(), start + 1); }

  const td::Replicated batched_ = model.batched();
  const td::Replicated echo_ = pool.lookup(kGuest + "echo");
  const td::Replicated fail_ = pool.lookup(kGuest + "fail");
  const td::Replicated counter_ = pool.lookup(kGuest + "Counter");
  const td::Replicated spin_ = pool.lookup(kSoak + "spin");
  const td::Replicated count_from_ = pool.lookup(kSoak + "count_from");
};

// Reloads the model `reloads` times meanwhile.
void CallFromManyThreads(Mix& mix, int64_t calls, int reloads) {
  static std::atomic<int> seed;
  std::atomic<int64_t> started = 0;
  std::vector<std::thread> threads;
  for (int index = 0; index < 64; ++index) {
    threads.emplace_back([&] {
      std::mt19937_64 random(++seed);
      while (started++ < calls) mix.Call(random);
    });
  }
  for (int reload = 0; reload < reloads; ++reload) {
    while (started < calls * reload / reloads) std::this_thread::sleep_for(10ms);
    mix.model.reload({mix.version + 1});
    ++mix.version;
  }
  for (std::thread& thread : threads) thread.join();
}

}  // namespace

TEST(Soak, MixedCallsGetTheirOwnAnswersAndMemoryStaysFlat) {
  Mix mix;
  CallFromManyThreads(mix, kIsFullSize ? 50000 : 3000, kIsFullSize ? 5 : 2);
  const Usage warm;
  CallFromManyThreads(mix, kIsFullSize ? 1000000 : 3000, kIsFullSize ? 50 : 2);
  ExpectGrowthBelow(warm.mebibytes * 0.05, warm);

  const td::Stats stats = mix.pool.stats();
  std::cout << stats.calls << " calls: " << mix.failures << " raised, " << mix.cancellations
            << " were cancelled, " << mix.timeouts << " timed out; " << mix.version << " reloads\n";
  EXPECT_EQ(stats.queue_depth, 0);
  EXPECT_EQ(stats.cancellations, mix.cancellations);
  EXPECT_EQ(stats.timeouts, mix.timeouts);
  EXPECT_EQ(stats.errors, mix.failures + mix.cancellations + mix.timeouts);
}

TEST(Soak, AnEndedInterpreterLeavesUnderThreeMebibytes) {
  std::mt19937_64 random(1);
  const auto use_pools = [&](int count) {
    while (count-- > 0) {
      Mix mix;
      for (int call = 0; call < 50; ++call) mix.Call(random);
      mix.pool.close();
      EXPECT_EQ(mix.pool.stats().kept_interpreters, 0);
    }
  };
  use_pools(kIsFullSize ? 5 : 1);
  const Usage warm;
  const int pools = kIsFullSize ? 200 : 2;
  use_pools(pools);
  ExpectGrowthBelow(3 * 2 * pools, warm);  // Each has two interpreters.
}
