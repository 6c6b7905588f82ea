#include "torch_deploy/torch_deploy.h"

extern "C" int answer();

int main() {
  torch_deploy::PoolOptions options;
  options.interpreters = 1;
  torch_deploy::Pool pool(options);
  return pool.lookup("more.frozen:square")(7).as_int() == answer() ? 0 : 1;
}
