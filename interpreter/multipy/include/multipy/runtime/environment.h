#pragma once

#include <multipy/runtime/Exception.h>

#include <string>
#include <vector>

namespace torch::deploy {

class Interpreter;

// Prepares each interpreter before its first use.
class Environment {
 public:
  explicit Environment() = default;
  // The folder is never written to, read or removed.
  explicit Environment(const std::string& /*pythonAppDir*/) {}
  virtual ~Environment() = default;

  // Folders for the end of sys.path.
  virtual const std::vector<std::string>& getExtraPythonPaths() { return no_paths_; }
  virtual void configureInterpreter(Interpreter* interp) = 0;

 private:
  std::vector<std::string> no_paths_;
};

}  // namespace torch::deploy

namespace multipy {
namespace runtime = torch::deploy;
}
