// Calls of every kind from the C++ host, while interpreters get stuck, come and go, and the pool
// restarts with new code. Every call ends with its own answer, or by name if its interpreter was
// lost.
#include <gtest/gtest.h>

#include <atomic>
#include <fstream>
#include <iostream>
#include <random>
#include <set>
#include <thread>

#include "tests/runtime/cpp_host/usage.h"
#include "tests/support/errors.h"
#include "torch_deploy/torch_deploy.h"

namespace td = torch_deploy;
using namespace std::chrono_literals;
using Kind = td::Error::Kind;

namespace {

const std::string kModels = "tests.runtime.pools.models_code:";
const std::string kFolder = getenv("TEST_TMPDIR");

void WriteCode(int64_t version) {
  std::ofstream(kFolder + "/next") << "import sys\nclass Tagger:\n  def __call__(self, number):\n"
                                   << "    assert sys.modules[__name__].Tagger is Tagger\n"
                                   << "    return number, " << version << "\n";
  std::rename((kFolder + "/next").c_str(), (kFolder + "/edited.py").c_str());
}

td::Pool OpenPool() {
  WriteCode(0);
  td::PoolOptions options;
  options.interpreters = 2;
  options.python_paths = {kFolder};
  options.stuck_after = 1s;
  options.log_sink = [](const td::LogRecord&) {};
  return td::Pool(options);
}

class Service {
 public:
  void Run(int64_t calls, int changes) {
    std::atomic<bool> is_over = false;
    std::vector<std::thread> threads;
    for (int index = 0; index < 24; ++index) {
      threads.emplace_back([&, index, seed = ++last_seed_] {
        std::mt19937_64 random(seed);
        while (!is_over) AllowingLoss([&] { index < 4 ? Call(random) : ReadSlowly(random); });
      });
    }
    const int64_t before = pool.stats().calls;
    for (int change = 1; change <= changes; ++change) {
      Change();
      while (static_cast<int64_t>(pool.stats().calls) < before + calls * change / changes) {
        std::this_thread::sleep_for(10ms);
      }
    }
    is_over = true;
    for (std::thread& thread : threads) thread.join();
  }

  const td::Pool pool = OpenPool();
  std::atomic<int64_t> version = 0, stuck_calls = 0, losses = 0;
  // The threads of all the interpreters that it has had.
  std::set<int64_t> interpreters;

 private:
  void Change() {
    for (const int size : {3, 2}) {
      pool.resize(size);
      EXPECT_EQ(pool.size(), size);
      NoteInterpreters();
    }
    tagger_.reload();
    WriteCode(version + 1);
    pool.restart();
    ++version;
    GetStuck();
    NoteInterpreters();
  }
  void NoteInterpreters() {
    for (const td::Value& id : thread_id_.call_all()) interpreters.insert(id.as_int());
  }
  void GetStuck() {
    const uint64_t before = pool.stats().replacements;
    const td::Future call = be_stuck_.call_async({3});
    const auto is_there = [](const std::string& stack) { return stack.find("be_stuck") + 1; };
    for (std::vector<std::string> stacks; std::none_of(stacks.begin(), stacks.end(), is_there);) {
      std::this_thread::sleep_for(10ms);
      stacks = pool.stacks();
    }
    EXPECT_TRUE(call.cancel());
    ++stuck_calls;
    while (pool.stats().replacements == before) std::this_thread::sleep_for(10ms);
  }

  // Only what lives in one interpreter may be lost with it.
  void AllowingLoss(const std::function<void()>& use) {
    try {
      use();
    } catch (const td::Error& error) {
      EXPECT_EQ(error.kind(), Kind::kInterpreterLost) << error.what();
      ++losses;
    }
  }

  void Call(std::mt19937_64& random) {
    const int64_t number = random() % 1000000, oldest = version;
    std::vector<td::Future> plain;
    for (int step = 0; step < 100; ++step) plain.push_back(tagger_.call_async({number + step}));
    const td::Future rows = rows_.call_async({td::List{number}});
    for (int step = 0; step < 100; ++step) {
      td::Value answer;
      ASSERT_NO_THROW(answer = plain[step].get());
      ASSERT_EQ(answer[0].as_int(), number + step);
      ASSERT_GE(answer[1].as_int(), oldest);
    }
    ASSERT_NO_THROW(ASSERT_EQ(rows.get()[0].as_int(), 2 * number));
    if (number % 4 == 0) {
      ASSERT_EQ(model_.attr("later")(number).as_int(), 2 * number);
    } else if (number % 4 == 1) {
      ASSERT_EQ(make_counter_(number)[1].as_handle()().as_int(), number);
    } else if (number % 50 == 2) {
      const td::Object waits = number % 100 == 2 ? model_.attr("later") : model_;
      const td::Error error = ErrorOf([&] { waits(number, 3600, td::CallOptions::timeout(20ms)); });
      if (error.kind() != Kind::kDeadlineExceeded) throw error;
    }
  }

  void ReadSlowly(std::mt19937_64& random) {
    const int64_t name = random() % 1000000;
    td::Stream stream = model_.attr(name % 2 ? "count" : "count_later").stream({name});
    for (int step = 0; step < 4; ++step) {
      const td::Value item = stream.next().value();
      ASSERT_EQ(std::pair(item[0].as_int(), item[1].as_int()), std::pair(name, int64_t{step}));
      std::this_thread::sleep_for(200ms);
    }
    take_events_();
  }

  int last_seed_ = 0;
  const td::Replicated tagger_ = pool.replicate("edited:Tagger");
  const td::Replicated model_ =
      pool.replicate(kModels + "Model", {}, {td::Share::kNothing, false, 32});
  const td::Replicated rows_ = model_.attr("rows").batched();
  const td::Replicated be_stuck_ = pool.lookup(kModels + "be_stuck");
  const td::Replicated make_counter_ = pool.lookup(kModels + "make_counter");
  const td::Replicated take_events_ = pool.lookup(kModels + "take_events");
  const td::Replicated thread_id_ = pool.lookup("threading:get_native_id");
};

}  // namespace

TEST(Soak, AServiceLosesNoCallAndGrowsOnlyByInterpreters) {
  const char* wanted = getenv("SOAK_CALLS");
  const int64_t calls = wanted ? std::stoll(wanted) : 20000;
  const Usage empty;
  Service service;
  service.Run(calls / 20, 2);
  const Usage warm;
  const size_t warm_count = service.interpreters.size();
  service.Run(calls, 1 + calls / 250000);
  const Usage now;

  const td::Stats stats = service.pool.stats();
  const size_t count = service.interpreters.size();
  std::cout << stats.calls << " calls, " << stats.timeouts << " timed out; " << service.version
            << " restarts, " << stats.replacements << " replacements; " << service.losses
            << " handles, streams and coroutines were lost by name\n"
            << warm.mebibytes << " MiB with " << warm_count << " interpreters, then "
            << now.mebibytes << " with " << count << "\n";
  EXPECT_GE(stats.replacements, service.stuck_calls);
  EXPECT_EQ(stats.queue_depth, 0);
  EXPECT_EQ(stats.failure, "");
  const double each = (warm.mebibytes - empty.mebibytes) / warm_count;
  EXPECT_LT(now.mebibytes, (empty.mebibytes + each * count) * 1.1);
}
