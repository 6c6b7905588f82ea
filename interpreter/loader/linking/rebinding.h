// Imports of a private library that must not stay as ld.so bound them.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "interpreter/loader/elf/elf_file.h"
#include "interpreter/loader/libc_overrides/caller.h"

namespace torch_deploy::loader {

// What the word at `address` in the library becomes.
struct Rebinding {
  enum Kind {
    kValue,
    kThunk,    // of the replacement whose index is `value`
    kEnviron,  // the namespace's
  };

  uint64_t address;
  Kind kind;
  uint64_t value = 0;
  // See PlaceOfGpuFunction().
  std::optional<size_t> gpu_function = {};
};

// What an import of this name becomes, at address 0, if it is one that a namespace has its own of.
std::optional<Rebinding> ReplacementFor(std::string_view name, const Replacements& replacements);

// Finds the imports that have a replacement, and those that RTLD_DEEPBIND took from
// the executable or a preloaded library: jemalloc's malloc, a copy-relocated stdout.
// `scope` is the handle whose search list ld.so used.
std::vector<Rebinding> FindRebindings(const ElfFile& elf, void* scope,
                                      const Replacements& replacements,
                                      const std::function<bool(const void*)>& is_private);

// The handle of dlopen(nullptr).
void* ProgramHandle();

}  // namespace torch_deploy::loader
