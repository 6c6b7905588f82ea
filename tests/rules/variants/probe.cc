// A library that names no variant. Arguments: VARIANT DEVICE SOURCE...
// Runs each source in an interpreter of its own, one after another.
#include <cstdio>

#include "torch_deploy/torch_deploy.h"

extern "C" int probe_main(int argc, char** argv) try {
  torch_deploy::PoolOptions options;
  options.variant = argv[1];
  options.devices = {argv[2]};
  options.interpreters = argc - 3;
  const torch_deploy::Pool pool(options);
  for (int index = 0; index < pool.size(); ++index) pool.acquire_at(index).exec(argv[3 + index]);
  return 0;
} catch (const torch_deploy::Error& error) {
  fprintf(stderr, "%s%s\n", error.traceback().c_str(), error.what());
  return 1;
}
