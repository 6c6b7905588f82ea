// How the Python host's threads wait.
#pragma once

#include <Python.h>

namespace torch_deploy::python {

// A signal's handler has raised. Python's exception is set.
struct Signalled {};

// Releases the GIL. Meanwhile, every wait runs Python's signal handlers and throws Signalled.
class WithoutGil {
 public:
  WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  static void RunSignalHandlers();

  // A signal's handler may use the pool too.
  WithoutGil* const outer_;
  PyThreadState* const state_;
  bool is_signalled_ = false;
};

}  // namespace torch_deploy::python
