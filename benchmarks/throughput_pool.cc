// The C++ host of the throughput benchmark. throughput.py describes the protocol.
#include <algorithm>
#include <cmath>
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

// Sends its next request when the last is answered, from a callback, as an asynchronous server
// does.
struct Client {
  void Send() {
    const auto sent = td::Clock::now();
    model.call_async({request}).then([this, sent](const td::Future& answer) {
      latencies.push_back(SecondsSince(sent));
      Check(answer);
      if (failure.empty() && SecondsSince(start) < seconds) return Send();
      finished.set_value();
    });
  }

  void Check(const td::Future& answer) try {
    const std::vector<float> values = answer.get().as_tensor().to_vector<float>();
    if (!std::equal(values.begin(), values.end(), expected.begin(), expected.end(),
                    [&](float a, float b) { return std::abs(a - b) <= tolerance; })) {
      failure = "an answer differs from plain PyTorch's";
    }
  } catch (const td::Error& error) {
    failure = error.what();
  }

  const td::Replicated& model;
  const td::Tensor& request;
  const std::vector<float>& expected;
  double tolerance;
  td::Clock::time_point start;
  double seconds;
  std::vector<double> latencies = {};
  std::string failure = {};
  std::promise<void> finished = {};
};

void Run(const std::vector<std::string>& arguments) {
  const std::string &name = arguments.at(0), &device = arguments.at(1),
                    &precision = arguments.at(2);
  const int workers = std::stoi(arguments.at(3));
  const double seconds = std::stod(arguments.at(4)), tolerance = std::stod(arguments.at(5));

  td::PoolOptions options;
  options.interpreters = workers;
  options.devices = {device};
  td::Pool pool(options);
  const td::Replicated model =
      pool.replicate("benchmarks.workloads:Workload", {name, device, precision},
                     td::ReplicateOptions{td::Share::kParameters});
  const td::Tensor request = pool.lookup("benchmarks.workloads:make_request")(name).as_tensor();
  std::vector<float> expected(request.numel());
  std::ifstream(arguments.at(6) + "/expected", std::ios::binary)
      .read(reinterpret_cast<char*>(expected.data()), expected.size() * sizeof(float));
  for (int count = 0; count < kWarmUpRequests; ++count) model.call_all({request});

  std::string line;
  std::cout << "ready" << std::endl;
  std::getline(std::cin, line);
  const auto start = td::Clock::now();
  std::list<Client> clients;
  for (int count = 0; count < kClientsPerWorker * workers; ++count) {
    clients.push_back({model, request, expected, tolerance, start, seconds});
    clients.back().Send();
  }
  std::vector<double> latencies;
  for (Client& client : clients) {
    client.finished.get_future().wait();
    latencies.insert(latencies.end(), client.latencies.begin(), client.latencies.end());
  }
  for (const Client& client : clients) {
    if (!client.failure.empty()) throw std::runtime_error(client.failure);
  }

  std::cout << "{\"seconds\": " << SecondsSince(start) << ", \"latencies\": [";
  const char* separator = "";
  for (double latency : latencies) std::cout << std::exchange(separator, ",") << latency;
  std::cout << "]}" << std::endl;
  std::getline(std::cin, line);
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
