// ld.so relocates under one lock for the whole process, and torch has 400,000 relocations. So only
// the first instance of a library is left to it. Later ones repeat the outcome, in parallel.
#pragma once

#include <cstdint>
#include <vector>

#include "interpreter/loader/elf/elf_file.h"

namespace torch_deploy::loader {

// Where a namespace's instances lie, in the order in which they were planned.
struct Extent {
  uintptr_t base;
  size_t size;
};
using Extents = std::vector<Extent>;

// The table of DT_RELA, if a record can stand in for it. Otherwise empty.
Table<Elf64_Rela> RecordableRelocations(const ElfFile& elf);
// Those of that table that only ld.so can do, such as for thread-local variables.
std::vector<Elf64_Rela> UnrecordedRelocations(const ElfFile& elf);

// What ld.so made of one instance's relocations.
class RelocationRecord {
 public:
  // Reads the instance at `base`, as ld.so left it.
  RelocationRecord(const ElfFile& elf, uintptr_t base, const Extents& instances);

  void Replay(uintptr_t base, const Extents& instances) const;

 private:
  struct Word {
    uint64_t value;
    // The instance that `value` counts from, or -1 for a shared library's address.
    int64_t instance;
  };

  const ElfFile& elf_;
  std::vector<Word> symbolic_;
};

}  // namespace torch_deploy::loader
