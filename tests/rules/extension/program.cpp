// Prints the operators that its torch_library has registered.
#include <ATen/core/dispatch/Dispatcher.h>

#include <cstdio>

int main() {
  std::puts(c10::Dispatcher::singleton().findOp({"test_operators::twice", ""}) ? "found" : "none");
}
