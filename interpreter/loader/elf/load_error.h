#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>
#include <system_error>

namespace torch_deploy::loader {

class LoadError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Throws if a system call failed, with the text of errno.
inline void CheckSystemCall(bool succeeded, const char* action) {
  if (succeeded) return;
  const int code = errno;
  std::string message = std::string(action) + ": " + std::generic_category().message(code);
  if (code == ENOMEM) message += " (or out of mappings: see vm.max_map_count)";
  if (code == EMFILE) message += " (out of file descriptors: see ulimit -n)";
  throw LoadError(message);
}

}  // namespace torch_deploy::loader
