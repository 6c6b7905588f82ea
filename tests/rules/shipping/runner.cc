// Runs its argument in an interpreter. It needs a shared library of the build too.
#include <iostream>

#include "torch_deploy/torch_deploy.h"

extern "C" int half_answer();

int main(int, char** argv) try {
  torch_deploy::Pool().acquire().exec(argv[1]);
  return half_answer() - 21;
} catch (const torch_deploy::Error& error) {
  std::cerr << error.traceback() << error.what() << std::endl;
  return 1;
}
