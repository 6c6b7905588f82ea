#pragma once

#include <elf.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "interpreter/loader/elf/processor.h"

namespace torch_deploy::loader {

template <class T>
struct Table {
  const T* data = nullptr;
  size_t size = 0;

  const T* begin() const { return data; }
  const T* end() const { return data + size; }
  const T& operator[](size_t index) const { return data[index]; }
};

bool IsForAnotherProcessor(const Elf64_Ehdr& header);

// A view of a shared library for this processor. Every table, index and name that it hands out has
// been checked against the file's bounds. Only Section() needs section headers.
class ElfFile {
 public:
  // Throws LoadError. `bytes` must be aligned to 8, and outlive this object.
  explicit ElfFile(std::string_view bytes);

  std::string_view bytes() const { return bytes_; }
  const Elf64_Ehdr& header() const { return *header_; }
  Table<Elf64_Phdr> segments() const { return segments_; }
  // Without the closing DT_NULL.
  Table<Elf64_Dyn> dynamic() const { return dynamic_; }
  Table<Elf64_Sym> symbols() const { return symbols_; }
  // One for each symbol, or none.
  Table<Elf64_Half> versions() const { return versions_; }
  const std::vector<Table<Elf64_Rela>>& relocations() const { return relocations_; }
  const std::vector<const Elf64_Verneed*>& version_needs() const { return version_needs_; }
  // All that ld.so reads while it loads the file, apart from the writable segments.
  const std::vector<std::string_view>& linker_tables() const { return linker_tables_; }

  // The end of the segments, in the file and in memory.
  size_t loaded_file_size() const { return loaded_file_size_; }
  size_t memory_size() const { return memory_size_; }
  // Where the first segment's page begins. Below it lies other memory: torch for Arm starts at 4
  // MiB.
  size_t memory_start() const { return memory_start_; }
  // Whether it reaches thread-local variables by descriptors, and none by a fixed offset.
  bool has_optional_static_tls() const { return has_tls_descriptors_ && !needs_static_tls_; }
  bool has_text_relocations() const;
  bool runs_code_to_relocate() const { return runs_code_to_relocate_; }

  std::optional<uint64_t> Tag(int64_t tag) const;
  const char* String(uint64_t offset) const;
  // "" if the tag is absent.
  const char* StringTag(int64_t tag) const;
  std::vector<const char*> Needed() const;
  // A symbol that it exports under this name, of any version, or null.
  const Elf64_Sym* Definition(std::string_view name) const;
  std::optional<std::string_view> Section(std::string_view name) const;
  size_t OffsetOf(const void* part) const { return static_cast<const char*>(part) - bytes_.data(); }

 private:
  template <class T>
  Table<T> AtOffset(uint64_t offset, uint64_t count, const char* what) const;
  template <class T>
  Table<T> AtAddress(uint64_t address, uint64_t count, const char* what) const;
  template <class T>
  Table<T> LinkerTable(uint64_t address, uint64_t count, const char* what);
  bool IsMapped(uint64_t address, uint64_t size, uint32_t flags) const;

  void ReadHeader();
  void ReadSegments();
  void ReadDynamic();
  size_t ReadRelocations();
  void ReadPackedRelocations();
  size_t ReadHashTables();
  void ReadSymbols(size_t count);
  void ReadVersions();
  void CheckConstructors() const;

  std::string_view bytes_;
  const Elf64_Ehdr* header_ = nullptr;
  Table<Elf64_Phdr> segments_;
  Table<Elf64_Dyn> dynamic_;
  Table<char> strings_;
  Table<Elf64_Sym> symbols_;
  Table<Elf64_Half> versions_;
  // Of the GNU hash table, whose chains begin with this symbol.
  Table<uint32_t> buckets_, chains_;
  size_t first_chained_ = 0;
  std::vector<Table<Elf64_Rela>> relocations_;
  std::vector<const Elf64_Verneed*> version_needs_;
  std::vector<std::string_view> linker_tables_;
  size_t loaded_file_size_ = 0;
  size_t memory_start_ = 0;
  size_t memory_size_ = 0;
  bool has_tls_descriptors_ = false;
  bool needs_static_tls_ = false;
  bool runs_code_to_relocate_ = false;
};

}  // namespace torch_deploy::loader
