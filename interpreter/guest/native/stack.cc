#include "interpreter/guest/native/stack.h"

#include <unistd.h>

#include <charconv>
#include <iterator>
#include <string_view>

#if PY_VERSION_HEX < 0x030D0000

extern "C" PyAPI_FUNC(void) _Py_DumpTraceback(int descriptor, PyThreadState* state);

void torch_deploy::guest::PrintStack(PyThreadState* state) {
  _Py_DumpTraceback(STDERR_FILENO, state);
}

#else  // Python 3.13 and 3.14 export no such function.

namespace torch_deploy::guest {
namespace {

constexpr int kMostFrames = 100;

// How a _PyInterpreterFrame begins.
struct FrameStart {
  void* executable;
  _PyInterpreterFrame* previous;
};

void Print(std::string_view text) {
  [[maybe_unused]] const ssize_t ignored = write(STDERR_FILENO, text.data(), text.size());
}

// Encoding it would allocate.
void PrintAsAscii(PyObject* string) {
  for (Py_ssize_t index = 0; index < PyUnicode_GET_LENGTH(string); ++index) {
    const Py_UCS4 letter = PyUnicode_READ_CHAR(string, index);
    const char ascii = letter < 128 ? letter : '?';
    Print({&ascii, 1});
  }
}

}  // namespace

void PrintStack(PyThreadState* state) {
  Print("Stack (most recent call first):\n");
  _PyInterpreterFrame* frame = state->current_frame;
  for (int count = 0; frame && count < kMostFrames;
       ++count, frame = reinterpret_cast<FrameStart*>(frame)->previous) {
    PyObject* code = PyUnstable_InterpreterFrame_GetCode(frame);
    if (!PyCode_Check(code)) continue;  // where C calls Python
    char line[16];
    const char* end =
        std::to_chars(line, std::end(line), PyUnstable_InterpreterFrame_GetLine(frame)).ptr;
    Print("  File \"");
    PrintAsAscii(reinterpret_cast<PyCodeObject*>(code)->co_filename);
    Print("\", line ");
    Print({line, static_cast<size_t>(end - line)});
    Print(" in ");
    PrintAsAscii(reinterpret_cast<PyCodeObject*>(code)->co_name);
    Print("\n");
  }
}

}  // namespace torch_deploy::guest

#endif
