// Serves a job from C++, as hosts.py's Interpreters does from Python. Its CppHost runs this.
#include <condition_variable>
#include <deque>
#include <iostream>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "torch_deploy/torch_deploy.h"

namespace td = torch_deploy;

namespace {

struct Answer {
  size_t index;
  double sent, answered;
  td::Future future;
};

// Prints what load.py's closed_loop returns, as a line of JSON.
void TakeTurn(const td::Replicated& model, const std::vector<td::Value>& requests, int under_way,
              double seconds) {
  // They outlast the turn, as a callback may still be returning.
  static std::mutex mutex;
  static std::condition_variable changed;
  static std::deque<Answer> done;
  static size_t sent_count = 0;
  const auto now = [start = td::Clock::now()] {
    return std::chrono::duration<double>(td::Clock::now() - start).count();
  };
  const auto send = [&] {
    const size_t index = sent_count++ % requests.size();
    const double sent = now();
    model.call_async({td::List{requests[index]}}).then([=](const td::Future& future) {
      const std::lock_guard lock(mutex);
      done.push_back({index, sent, 0, future});
      changed.notify_one();
    });
  };

  std::vector<Answer> answers;
  for (int count = 0; count < under_way; ++count) send();
  while (under_way > 0) {
    std::unique_lock lock(mutex);
    changed.wait(lock, [] { return !done.empty(); });
    Answer& answer = answers.emplace_back(std::move(done.front()));
    done.pop_front();
    lock.unlock();
    answer.answered = now();
    if (answer.answered < seconds) {
      send();
    } else {
      --under_way;
    }
  }
  const char* separator = "[";
  for (const auto& [index, sent, answered, future] : answers) {
    std::cout << std::exchange(separator, ",") << "[" << index << "," << future.get()[0].as_double()
              << "," << sent << "," << answered << "]";
  }
  std::cout << "]" << std::endl;
}

void Run(const std::string& job_name, const std::string& device, int count) {
  td::PoolOptions options;
  options.interpreters = count;
  options.devices = {device};
  options.inference_mode = true;
  const td::Pool pool(options);
  const td::Replicated job = pool.lookup(job_name);
  pool.lookup("builtins:exec")
      .call_all({"import " + job.attr("LIBRARY").get().as_string(), td::Dict{}});
  const td::Replicated model =
      pool.replicate(job_name, {device}, {td::Share::kParameters, /*cuda_graphs=*/true});
  const std::vector<td::Value> requests = job.attr("requests")().as_list();

  td::BatchOptions batching{size_t(job.attr("batches")(device).as_list().back().as_int()),
                            std::chrono::milliseconds(1)};
  if (const td::Value fill = job.attr("FILL").get(); fill.is_dict()) {
    batching.pad.emplace();
    for (const auto& [name, value] : fill.as_dict()) {
      batching.pad->fill[name.as_string()] = value.as_double();
    }
    model.batched(batching).call_all({td::List{requests[0]}});
  }
  for (size_t size = batching.pad ? 0 : batching.max_batch; size > 0; --size) {
    const td::List batch(requests.begin(), requests.begin() + size);
    for (int repeat = 0; repeat < 4; ++repeat) model.call_all({batch});
  }

  std::cout.precision(9);
  double seconds;
  for (int workers, under_way; std::cin >> workers >> batching.max_batch >> under_way >> seconds;) {
    std::vector<td::Lease> spare;
    for (int index = workers; index < count; ++index) spare.push_back(pool.acquire_at(index));
    TakeTurn(model.batched(batching), requests, under_way, seconds);
  }
}

}  // namespace

int main(int, char** argv) try {
  Run(argv[1], argv[2], std::stoi(argv[3]));
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
