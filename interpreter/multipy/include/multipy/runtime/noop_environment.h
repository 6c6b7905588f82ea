#pragma once

#include <multipy/runtime/environment.h>

namespace torch::deploy {

// Leaves the interpreters with the packages that the program was built with.
class NoopEnvironment : public Environment {
 public:
  void configureInterpreter(Interpreter*) override {}
};

}  // namespace torch::deploy
