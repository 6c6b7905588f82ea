#pragma once

#include <map>
#include <string_view>

namespace torch_deploy::loader {

struct Instance;
struct ProcessState;

// The instance that called a replacement, which may declare this as its first parameter. The
// instance's thunk passes it as a floating-point number, and so moves no other argument.
class Caller {
 public:
  Instance& instance() const;
  ProcessState& state() const;

 private:
  double address_;
};

// Functions that take the place of the C library's, by name.
using Replacements = std::map<std::string_view, void*>;

template <class Function>
void* AddressOf(Function* function) {
  return reinterpret_cast<void*>(function);
}

}  // namespace torch_deploy::loader
