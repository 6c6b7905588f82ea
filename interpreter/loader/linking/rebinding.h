// Imports of a private library that must not stay as ld.so bound them.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string_view>
#include <vector>

#include "interpreter/loader/elf/elf_file.h"

namespace torch_deploy::loader {

// The functions that need to know which instance calls them. Each instance has a thunk for each.
enum class Thunk { kNone = -1, kDlopen, kDlsym, kDlvsym, kCount };

Thunk ThunkFor(std::string_view name);

// The word at `address` in the library becomes `value`, plus the thunk's address if there is one.
struct Rebinding {
  uint64_t address;
  uint64_t value;
  Thunk thunk = Thunk::kNone;
};

// Functions that take the place of the C library's, by name.
using Replacements = std::map<std::string_view, void*>;

template <class Function>
void* AddressOf(Function* function) {
  return reinterpret_cast<void*>(function);
}

// Finds the imports that have a thunk or a replacement, and those that RTLD_DEEPBIND took from
// the executable or a preloaded library: jemalloc's malloc, a copy-relocated environ.
// `scope` is the handle whose search list ld.so used.
std::vector<Rebinding> FindRebindings(const ElfFile& elf, void* scope,
                                      const Replacements& replacements,
                                      const std::function<bool(const void*)>& is_private);

// The handle of dlopen(nullptr).
void* ProgramHandle();

}  // namespace torch_deploy::loader
