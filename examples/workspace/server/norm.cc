// Prints the length of the vector (3, 4), as torch computes it in an embedded interpreter.
#include <iostream>

#include "torch_deploy/torch_deploy.h"

int main() {
  torch_deploy::PoolOptions options;
  options.interpreters = 2;
  torch_deploy::Pool pool(options);
  std::cout << pool.lookup("server.model:norm")(3.0, 4.0).as_double() << "\n";
}
