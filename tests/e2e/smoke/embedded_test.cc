#include "torch_deploy/torch_deploy.h"

int main() {
  torch_deploy::PoolOptions options;
  options.interpreters = 1;
  torch_deploy::Pool pool(options);
  return pool.lookup("twice:twice")(21).as_int() == 42 ? 0 : 1;
}
