#include "interpreter/python/waiting.h"

#include <unistd.h>

#include <utility>

#include "interpreter/host/scheduling/latch.h"

namespace torch_deploy::python {
namespace {

thread_local WithoutGil* innermost = nullptr;

// Before 3.14, an exiting Python ends a daemon thread here by unwinding its stack, which aborts
// the process on reaching a destructor.
void TakeGil(PyThreadState* state) try { PyEval_RestoreThread(state); } catch (...) {
  for (;;) pause();
}

}  // namespace

WithoutGil::WithoutGil() : outer_(std::exchange(innermost, this)), state_(PyEval_SaveThread()) {
  internal::while_waiting = RunSignalHandlers;
}

WithoutGil::~WithoutGil() {
  innermost = outer_;
  if (!outer_) internal::while_waiting = nullptr;
  TakeGil(state_);
}

void WithoutGil::RunSignalHandlers() {
  WithoutGil& self = *innermost;
  if (!self.is_signalled_) {
    TakeGil(self.state_);
    self.is_signalled_ = PyErr_CheckSignals() != 0;
    PyEval_SaveThread();
  }
  if (self.is_signalled_) throw Signalled();
}

}  // namespace torch_deploy::python
