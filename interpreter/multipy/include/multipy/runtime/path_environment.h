#pragma once

#include <multipy/runtime/environment.h>

#include <string>
#include <utility>

namespace torch::deploy {

// Adds a folder to the end of sys.path.
class PathEnvironment : public Environment {
 public:
  explicit PathEnvironment(std::string path) : path_(std::move(path)) {}
  void configureInterpreter(Interpreter* interp) override;

 private:
  std::string path_;
};

}  // namespace torch::deploy
