// The thread runs on meanwhile, so any pointer may be stale. All is read through the kernel, which
// reports a bad address where a plain read would crash.
#include "interpreter/guest/native/stack_sample.h"

#include <sys/uio.h>
#include <unistd.h>

#include <cstddef>
#include <optional>
#include <vector>

namespace torch_deploy::guest {
namespace {

constexpr int kMostFrames = 100;
constexpr int kMostTries = 5;
constexpr Py_ssize_t kLongestName = 4096;
constexpr Py_ssize_t kLongestLineTable = 1 << 22;

// How a _PyInterpreterFrame begins.
struct Frame {
#if PY_VERSION_HEX < 0x030C0000
  void* before[4];
  uintptr_t code;
  void* frame_object;
  const Frame* previous;
#else
  uintptr_t code;  // From 3.14, with tags in its lowest bits.
  const Frame* previous;
  void* between[5];
#endif
  uintptr_t instruction;
};

bool Copy(void* to, const void* from, size_t size) {
  const iovec local{to, size}, remote{const_cast<void*>(from), size};
  return process_vm_readv(getpid(), &local, 1, &remote, 1, 0) == static_cast<ssize_t>(size);
}

template <class T>
std::optional<T> Read(const void* address) {
  T value;
  return Copy(&value, address, sizeof value) ? std::optional(value) : std::nullopt;
}

void AppendUtf8(std::string& text, uint32_t letter) {
  constexpr unsigned char kLeads[] = {0, 0xC0, 0xE0, 0xF0};
  if (letter > 0x10FFFF || Py_UNICODE_IS_SURROGATE(letter)) letter = '?';
  int rest = (letter >= 0x80) + (letter >= 0x800) + (letter >= 0x10000);
  text += kLeads[rest] | letter >> (6 * rest);
  while (rest-- > 0) text += 0x80 | (letter >> (6 * rest) & 0x3F);
}

std::optional<std::string> ReadString(const PyObject* address) {
  const auto string = Read<PyASCIIObject>(address);
  if (!string || string->ob_base.ob_type != &PyUnicode_Type || string->length < 0 ||
      string->length > kLongestName || string->state.kind > sizeof(uint32_t)) {
    return std::nullopt;
  }
  const size_t width = string->state.kind;
  const size_t header = string->state.ascii ? sizeof *string : sizeof(PyCompactUnicodeObject);
  std::string units(string->length * width, '\0'), text;
  if (!Copy(units.data(), reinterpret_cast<const char*>(address) + header, units.size())) return {};
  for (size_t at = 0; at < units.size(); at += width) {
    uint32_t letter = 0;
    memcpy(&letter, &units[at], width);
    AppendUtf8(text, letter);
  }
  return text;
}

// Python finds it in a code object that has nothing but a copy of the table.
int LineOf(const PyCodeObject& code, Py_ssize_t offset) {
  const auto table = Read<PyVarObject>(code.co_linetable);
  if (!table || table->ob_base.ob_type != &PyBytes_Type || table->ob_size < 0 ||
      table->ob_size > kLongestLineTable) {
    return -1;
  }
  const size_t size = offsetof(PyBytesObject, ob_sval) + table->ob_size;
  std::vector<char> copy(size + 16);  // A torn table's last number ends in these zeros.
  if (!Copy(copy.data(), code.co_linetable, size)) return -1;
  PyCodeObject bare = {};
  bare.ob_base = code.ob_base;
  bare.co_firstlineno = code.co_firstlineno;
  bare.co_linetable = reinterpret_cast<PyObject*>(copy.data());
  Py_SET_SIZE(bare.co_linetable, table->ob_size);
  return PyCode_Addr2Line(&bare, offset);
}

// Empty for a frame that is not the user's.
std::optional<std::string> Describe(const Frame& frame) {
  const uintptr_t address = frame.code & ~uintptr_t{3};
  const auto code = Read<PyCodeObject>(reinterpret_cast<void*>(address));
  if (!code || code->ob_base.ob_base.ob_type != &PyCode_Type) return "";  // C calls Python here.
  const auto file = ReadString(code->co_filename), name = ReadString(code->co_name);
  const Py_ssize_t offset = frame.instruction - address - offsetof(PyCodeObject, co_code_adaptive);
  if (!file || !name || offset < -2 || offset > 2 * code->ob_base.ob_size) return std::nullopt;
  if (*file == "<shim>" || file->find("/_torch_deploy_guest/") != std::string::npos) return "";
  return "  File \"" + *file + "\", line " + std::to_string(LineOf(*code, offset)) + ", in " +
         *name + "\n";
}

const Frame* InnermostFrame(const PyThreadState* state) {
#if PY_VERSION_HEX < 0x030D0000
  const auto caller = Read<_PyCFrame>(Read<_PyCFrame*>(&state->cframe).value_or(nullptr));
  return reinterpret_cast<const Frame*>(caller ? caller->current_frame : nullptr);
#else
  return Read<const Frame*>(&state->current_frame).value_or(nullptr);
#endif
}

std::optional<std::string> TrySample(const PyThreadState* state) {
  std::string stack;
  const Frame* address = InnermostFrame(state);
  for (int count = 0; address && count < kMostFrames; ++count) {
    const auto frame = Read<Frame>(address);
    const auto line = frame ? Describe(*frame) : std::nullopt;
    if (!line) return std::nullopt;
    stack.insert(0, *line);
    address = frame->previous;
  }
  return stack;
}

}  // namespace

std::string SampleStack(const PyThreadState* state) {
  for (int count = 0; count < kMostTries; ++count) {
    if (const auto stack = TrySample(state)) return *stack;
  }
  return "";
}

}  // namespace torch_deploy::guest
