// Runs the model.py of the working directory in two interpreters.
#include <torch_deploy/torch_deploy.h>

#include <iostream>

namespace td = torch_deploy;

int main() try {
  td::PoolOptions options;
  options.interpreters = 2;
  options.python_paths = {"."};
  const td::Pool pool(options);
  const td::Replicated model =
      pool.replicate("model:load", {}, td::ReplicateOptions{td::Share::kParameters});
  std::cout << model.memory().shared_bytes << "\n";
  const td::Value scores = model.call_all({td::Tensor::from_vector<float>({1, 2, 3})});
  for (const td::Value& each : scores.as_list()) {
    for (const float score : each.as_tensor().to_vector<float>()) std::cout << score << "\n";
  }
  model.call_async({"no tensor"}).get();
} catch (const td::Error& error) {
  std::cerr << error.what() << "\n";
  return 3;
}
