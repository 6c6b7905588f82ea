// The C++ host of the throughput benchmark. contenders.py describes the protocol.
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <future>
#include <iostream>
#include <list>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "torch_deploy/torch_deploy.h"

namespace td = torch_deploy;

namespace {

// So that an interpreter finds its next request waiting, as in a loaded server.
constexpr int kClientsPerWorker = 2;
constexpr int kWarmUpRequests = 10;

double SecondsSince(td::Clock::time_point start) {
  return std::chrono::duration<double>(td::Clock::now() - start).count();
}

struct Turn {
  const td::Replicated& model;
  const td::Tensor& request;
  const std::vector<float>& expected;
  double tolerance;
  td::Clock::time_point start;
  double seconds;
};

// Sends its next request when the last is answered, from a callback, as an asynchronous server
// does.
struct Client {
  void Send() {
    const auto sent = td::Clock::now();
    turn.model.call_async({turn.request}).then([this, sent](const td::Future& answer) {
      latencies.push_back(SecondsSince(sent));
      Check(answer);
      if (failure.empty() && SecondsSince(turn.start) < turn.seconds) return Send();
      finished.set_value();
    });
  }

  void Check(const td::Future& answer) try {
    const std::vector<float> values = answer.get().as_tensor().to_vector<float>();
    if (!std::equal(values.begin(), values.end(), turn.expected.begin(), turn.expected.end(),
                    [&](float a, float b) { return std::abs(a - b) <= turn.tolerance; })) {
      failure = "an answer differs from plain PyTorch's";
    }
  } catch (const td::Error& error) {
    failure = error.what();
  }

  const Turn& turn;
  std::vector<double> latencies = {};
  std::string failure = {};
  std::promise<void> finished = {};
};

void TakeTurn(const Turn& turn, int count) {
  std::list<Client> clients;
  while (count-- > 0) clients.emplace_back(Client{turn}).Send();
  std::vector<double> latencies;
  for (Client& client : clients) {
    client.finished.get_future().wait();
    latencies.insert(latencies.end(), client.latencies.begin(), client.latencies.end());
  }
  for (const Client& client : clients) {
    if (!client.failure.empty()) throw std::runtime_error(client.failure);
  }

  std::cout << "{\"seconds\": " << SecondsSince(turn.start) << ", \"latencies\": [";
  const char* separator = "";
  for (double latency : latencies) std::cout << std::exchange(separator, ",") << latency;
  std::cout << "]}" << std::endl;
}

void Run(const std::vector<std::string>& arguments) {
  const std::string &folder = arguments.at(0), &device = arguments.at(1);
  td::PoolOptions options;
  options.devices = {device};
  options.interpreters = std::stoi(arguments.at(2));
  td::Pool pool(options);
  const td::Replicated model =
      pool.replicate("benchmarks.throughput.workloads:replica", {folder, device});
  const td::Tensor request =
      pool.lookup("benchmarks.throughput.workloads:make_request")().as_tensor();
  std::vector<float> expected(std::filesystem::file_size(folder + "/expected") / sizeof(float));
  std::ifstream(folder + "/expected", std::ios::binary)
      .read(reinterpret_cast<char*>(expected.data()), expected.size() * sizeof(float));
  for (int count = 0; count < kWarmUpRequests; ++count) model.call_all({request});

  std::cout << "ready" << std::endl;
  for (double seconds; std::cin >> seconds;) {
    TakeTurn({model, request, expected, std::stod(arguments.at(3)), td::Clock::now(), seconds},
             kClientsPerWorker * pool.size());
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    Run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
