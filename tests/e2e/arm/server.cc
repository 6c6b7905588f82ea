// server COUNT: has each of that many interpreters compute with torch, and prints the answers.
#include <iostream>
#include <string>

#include "torch_deploy/torch_deploy.h"

namespace td = torch_deploy;

int main(int, char** argv) {
  td::PoolOptions options;
  options.interpreters = std::stoi(argv[1]);
  td::Pool pool(options);
  const td::Tensor input = td::Tensor::from_vector<float>({1, 2, 3, 4}, {2, 2});
  for (const td::Value& result : pool.lookup("torch:mm").call_all({input, input})) {
    for (const float value : result.as_tensor().to_vector<float>()) std::cout << value << ' ';
    std::cout << '\n';
  }
}
