#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "interpreter/loader/elf/descriptor.h"
#include "interpreter/loader/elf/elf_file.h"
#include "interpreter/loader/linking/rebinding.h"

namespace torch_deploy::loader {

// How a shadow differs from its library.
struct ShadowPlan {
  // The libraries that it needs, in the order of lookup.
  std::vector<std::string> needed;
  // New names for those that symbol versions refer to.
  std::map<std::string_view, std::string> renamed;
  // Unique symbols that it defines for its namespace, and those that another library does.
  std::vector<const Elf64_Sym*> defined_here;
  std::vector<const Elf64_Sym*> defined_elsewhere;
  // It has a thunk for each, which passes `thunk_context` as the Caller.
  const Replacements* replacements = nullptr;
  void* thunk_context = nullptr;
  // Whether to leave out the relocations that a RelocationRecord covers.
  bool is_replayed = false;
};

// A sparse file in memory that ld.so takes for a new library. It has only what ld.so reads: no
// code, no constructors, no destructors.
class Shadow {
 public:
  // `original` has the bytes of `elf`.
  Shadow(const ElfFile& elf, const std::string& label, Descriptor original);

  // Unique in the process, for good.
  const std::string& path() const { return path_; }
  void Write(const ShadowPlan& plan);
  // Once ld.so has loaded it at `base`: maps the original over it, so that all instances share
  // the pages that none has changed, and frees the shadow's memory.
  // `symbols` is null, or what ShareSymbols() gave for an instance with the same plan.
  void MapOriginal(uintptr_t base, const Descriptor* symbols) const;
  // After Write(): a file with the edited symbol table, if the edits are many enough to be worth
  // it.
  std::optional<Descriptor> ShareSymbols() const;

 private:
  template <class T>
  void Edit(const T& original, const T& value);
  void CopyWhatIsLoaded(const void* omitted_table) const;
  void EditSymbols(const ShadowPlan& plan);
  void WriteThunks(const ShadowPlan& plan) const;
  std::pair<size_t, size_t> SymbolPages() const;
  void MapConstant(const Elf64_Phdr& segment, uintptr_t base, const Descriptor* symbols) const;
  void MapRelocated(const Elf64_Phdr& segment, uintptr_t base) const;

  const ElfFile& elf_;
  Descriptor original_;
  Descriptor file_;
  std::string path_;
  // Two segments follow the library's own: the thunks, then names and headers.
  size_t thunks_offset_;
  std::map<size_t, std::string> edits_;  // by offset in the file
};

// Where the shadow of `elf` has the thunk of this replacement.
uint64_t ThunkAddress(const ElfFile& elf, size_t index);

// A library in memory that has nothing of its own, and needs others. What ld.so loads with it
// looks for symbols in these, in their order.
class Head {
 public:
  // ld.so calls `before_constructors` once it has relocated them all.
  explicit Head(const std::vector<std::string>& needed, void (*before_constructors)() = nullptr);
  const std::string& path() const { return path_; }

 private:
  Descriptor file_;
  std::string path_;
};

}  // namespace torch_deploy::loader
