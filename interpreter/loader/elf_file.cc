#include "interpreter/loader/elf_file.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "interpreter/loader/load_error.h"
#include "interpreter/loader/pages.h"

namespace torch_deploy::loader {
namespace {

// DT_RELRSZ and DT_RELR, which the headers of glibc 2.28 lack.
constexpr int64_t kPackedRelocationsSize = 35;
constexpr int64_t kPackedRelocations = 36;
constexpr uint64_t kAddressLimit = uint64_t{1} << 46;

void Require(bool holds, const char* what) {
  if (!holds) throw LoadError(std::string("the file is truncated or corrupt (") + what + ")");
}

bool Fits(uint64_t start, uint64_t size, uint64_t limit) {
  return start <= limit && size <= limit - start;
}

}  // namespace

ElfFile::ElfFile(std::string_view bytes) : bytes_(bytes) {
  ReadHeader();
  ReadSegments();
  ReadDynamic();
  const size_t relocated_symbols = ReadRelocations();
  ReadSymbols(std::max(relocated_symbols, ReadHashTables()));
  ReadVersions();
  CheckConstructors();
}

template <class T>
Table<T> ElfFile::AtOffset(uint64_t offset, uint64_t count, const char* what) const {
  Require(offset <= bytes_.size() && count <= (bytes_.size() - offset) / sizeof(T), what);
  Require(offset % alignof(T) == 0, what);
  return {reinterpret_cast<const T*>(bytes_.data() + offset), count};
}

template <class T>
Table<T> ElfFile::AtAddress(uint64_t address, uint64_t count, const char* what) const {
  Require(count < kAddressLimit, what);
  const auto* segment = std::find_if(segments_.begin(), segments_.end(), [&](const auto& each) {
    return each.p_type == PT_LOAD && address >= each.p_vaddr &&
           Fits(address - each.p_vaddr, count * sizeof(T), each.p_filesz);
  });
  Require(segment != segments_.end(), what);
  return AtOffset<T>(address - segment->p_vaddr + segment->p_offset, count, what);
}

template <class T>
Table<T> ElfFile::LinkerTable(uint64_t address, uint64_t count, const char* what) {
  if (count == 0) return {};
  const Table<T> table = AtAddress<T>(address, count, what);
  linker_tables_.emplace_back(reinterpret_cast<const char*>(table.data), count * sizeof(T));
  return table;
}

bool ElfFile::IsMapped(uint64_t address, uint64_t size, uint32_t flags) const {
  return std::any_of(segments_.begin(), segments_.end(), [&](const auto& each) {
    return each.p_type == PT_LOAD && (each.p_flags & flags) == flags && address >= each.p_vaddr &&
           Fits(address - each.p_vaddr, size, each.p_memsz);
  });
}

void ElfFile::ReadHeader() {
  if (bytes_.substr(0, SELFMAG) != ELFMAG) throw LoadError("the file is not an ELF library");
  header_ = AtOffset<Elf64_Ehdr>(0, 1, "header").data;
  if (header_->e_ident[EI_CLASS] != ELFCLASS64 || header_->e_ident[EI_DATA] != ELFDATA2LSB ||
      header_->e_machine != EM_X86_64) {
    throw LoadError("the library is built for another processor than x86-64");
  }
  if (header_->e_type != ET_DYN) throw LoadError("the file is not a shared library");
  Require(header_->e_phentsize == sizeof(Elf64_Phdr), "program header size");
  linker_tables_.push_back(bytes_.substr(0, sizeof(Elf64_Ehdr)));
}

void ElfFile::ReadSegments() {
  segments_ = AtOffset<Elf64_Phdr>(header_->e_phoff, header_->e_phnum, "program headers");
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type != PT_LOAD) continue;
    Require(Fits(segment.p_offset, segment.p_filesz, bytes_.size()), "a segment passes the end");
    Require(segment.p_filesz <= segment.p_memsz &&
                Fits(segment.p_vaddr, segment.p_memsz, kAddressLimit) &&
                PageDown(segment.p_vaddr) >= memory_size_ && (segment.p_flags & PF_R) &&
                segment.p_vaddr % kPageSize == segment.p_offset % kPageSize,
            "segment layout");
    memory_size_ = PageUp(segment.p_vaddr + segment.p_memsz);
    loaded_file_size_ = std::max<size_t>(loaded_file_size_, segment.p_offset + segment.p_filesz);
  }
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type == PT_TLS || segment.p_type == PT_GNU_PROPERTY) {
      LinkerTable<char>(segment.p_vaddr, segment.p_filesz, "TLS image or properties");
    } else if (segment.p_type == PT_GNU_RELRO) {
      Require(Fits(segment.p_vaddr, segment.p_memsz, memory_size_), "RELRO segment");
    }
  }
}

void ElfFile::ReadDynamic() {
  const auto* segment = std::find_if(segments_.begin(), segments_.end(),
                                     [](const auto& each) { return each.p_type == PT_DYNAMIC; });
  Require(segment != segments_.end(), "no dynamic section");
  const auto entries = LinkerTable<Elf64_Dyn>(
      segment->p_vaddr, segment->p_filesz / sizeof(Elf64_Dyn), "dynamic section");
  const auto* end = std::find_if(entries.begin(), entries.end(),
                                 [](const auto& entry) { return entry.d_tag == DT_NULL; });
  Require(end != entries.end(), "dynamic section");
  dynamic_ = {entries.data, static_cast<size_t>(end - entries.begin())};

  strings_ = LinkerTable<char>(Tag(DT_STRTAB).value_or(0), Tag(DT_STRSZ).value_or(0), "strings");
  Require(Tag(DT_STRTAB) && strings_.size > 0 && strings_[strings_.size - 1] == '\0', "strings");
  for (const Elf64_Dyn& entry : dynamic_) {
    if (entry.d_tag == DT_NEEDED || entry.d_tag == DT_SONAME || entry.d_tag == DT_RPATH ||
        entry.d_tag == DT_RUNPATH) {
      String(entry.d_un.d_val);
    }
  }
}

// Returns how many symbols the relocations imply.
size_t ElfFile::ReadRelocations() {
  const uint32_t writable = has_text_relocations() ? 0 : PF_W;
  size_t symbol_count = 0;
  for (auto [address, size] : {std::pair{DT_RELA, DT_RELASZ}, std::pair{DT_JMPREL, DT_PLTRELSZ}}) {
    if (!Tag(address)) continue;
    relocations_.push_back(LinkerTable<Elf64_Rela>(
        *Tag(address), Tag(size).value_or(0) / sizeof(Elf64_Rela), "relocations"));
    for (const Elf64_Rela& relocation : relocations_.back()) {
      const auto type = ELF64_R_TYPE(relocation.r_info);
      if (type == R_X86_64_NONE) continue;
      Require(IsMapped(relocation.r_offset, sizeof(uint64_t), writable), "relocation target");
      symbol_count = std::max<size_t>(symbol_count, ELF64_R_SYM(relocation.r_info) + 1);
      runs_code_to_relocate_ |= type == R_X86_64_IRELATIVE;
    }
  }
  if (auto packed = Tag(kPackedRelocations)) {
    LinkerTable<char>(*packed, Tag(kPackedRelocationsSize).value_or(0), "packed relocations");
  }
  return symbol_count;
}

// Returns how many symbols the hash tables imply.
size_t ElfFile::ReadHashTables() {
  uint64_t count = 0;
  if (auto address = Tag(DT_HASH)) {
    const auto sizes = AtAddress<uint32_t>(*address, 2, "hash table");
    count = sizes[1];
    LinkerTable<uint32_t>(*address, 2 + count + sizes[0], "hash table");
  }
  if (auto address = Tag(DT_GNU_HASH)) {
    const char* what = "GNU hash table";
    const auto sizes = AtAddress<uint32_t>(*address, 4, what);
    const uint64_t bucket_count = sizes[0], first_symbol = sizes[1], bloom_words = sizes[2];
    Require(bloom_words > 0 && (bloom_words & (bloom_words - 1)) == 0, what);
    const uint64_t buckets = *address + 16 + 8 * bloom_words, chains = buckets + 4 * bucket_count;
    uint64_t last = 0;
    for (uint32_t start : AtAddress<uint32_t>(buckets, bucket_count, what)) {
      Require(start == 0 || start >= first_symbol, what);
      last = std::max<uint64_t>(last, start);
    }
    uint64_t chain_count = 0;
    if (last > 0) {
      chain_count = last - first_symbol + 1;
      // The low bit ends a chain.
      while (!(AtAddress<uint32_t>(chains + 4 * (chain_count - 1), 1, what)[0] & 1)) ++chain_count;
    }
    LinkerTable<char>(*address, chains + 4 * chain_count - *address, what);
    count = std::max(count, first_symbol + chain_count);
  }
  return count;
}

void ElfFile::ReadSymbols(size_t count) {
  Require(Tag(DT_SYMTAB).has_value(), "no symbol table");
  symbols_ = LinkerTable<Elf64_Sym>(*Tag(DT_SYMTAB), count, "symbols");
  for (const Elf64_Sym& symbol : symbols_) {
    String(symbol.st_name);
    runs_code_to_relocate_ |=
        ELF64_ST_TYPE(symbol.st_info) == STT_GNU_IFUNC && symbol.st_shndx != SHN_UNDEF;
  }
}

void ElfFile::ReadVersions() {
  const char* what = "symbol versions";
  if (auto address = Tag(DT_VERSYM)) {
    versions_ = LinkerTable<Elf64_Half>(*address, symbols_.size, what);
  }
  // Each record holds the distance to the next, or 0. A file has room for few enough of them.
  size_t budget = bytes_.size() / sizeof(Elf64_Vernaux);
  const auto advance = [&](uint64_t address, uint32_t distance) {
    Require(budget-- > 0, what);
    return distance ? address + distance : 0;
  };
  for (uint64_t at = Tag(DT_VERNEED).value_or(0); at != 0;) {
    const Elf64_Verneed& need = LinkerTable<Elf64_Verneed>(at, 1, what)[0];
    version_needs_.push_back(&need);
    String(need.vn_file);
    for (uint64_t version_at = at + need.vn_aux; version_at != 0;) {
      const Elf64_Vernaux& version = LinkerTable<Elf64_Vernaux>(version_at, 1, what)[0];
      String(version.vna_name);
      version_at = advance(version_at, version.vna_next);
    }
    at = advance(at, need.vn_next);
  }
  for (uint64_t at = Tag(DT_VERDEF).value_or(0); at != 0;) {
    const Elf64_Verdef& definition = LinkerTable<Elf64_Verdef>(at, 1, what)[0];
    String(LinkerTable<Elf64_Verdaux>(at + definition.vd_aux, 1, what)[0].vda_name);
    at = advance(at, definition.vd_next);
  }
}

void ElfFile::CheckConstructors() const {
  if (auto function = Tag(DT_INIT)) Require(IsMapped(*function, 1, PF_X), "constructor");
  if (auto size = Tag(DT_INIT_ARRAYSZ).value_or(0)) {
    Require(Tag(DT_INIT_ARRAY) && IsMapped(*Tag(DT_INIT_ARRAY), size, PF_R), "constructors");
  }
}

bool ElfFile::has_text_relocations() const {
  return Tag(DT_TEXTREL) || (Tag(DT_FLAGS).value_or(0) & DF_TEXTREL);
}

std::optional<uint64_t> ElfFile::Tag(int64_t tag) const {
  std::optional<uint64_t> value;  // As in ld.so, the last entry counts.
  for (const Elf64_Dyn& entry : dynamic_) {
    if (entry.d_tag == tag) value = entry.d_un.d_val;
  }
  return value;
}

const char* ElfFile::String(uint64_t offset) const {
  Require(offset < strings_.size, "a name passes the end");
  return strings_.data + offset;
}

const char* ElfFile::StringTag(int64_t tag) const { return Tag(tag) ? String(*Tag(tag)) : ""; }

std::vector<const char*> ElfFile::Needed() const {
  std::vector<const char*> names;
  for (const Elf64_Dyn& entry : dynamic_) {
    if (entry.d_tag == DT_NEEDED) names.push_back(String(entry.d_un.d_val));
  }
  return names;
}

std::optional<std::string_view> ElfFile::Section(std::string_view name) const {
  const auto sections = AtOffset<Elf64_Shdr>(header_->e_shoff, header_->e_shnum, "sections");
  if (header_->e_shstrndx >= sections.size) return std::nullopt;
  const auto contents = [&](const Elf64_Shdr& section) {
    const auto table = AtOffset<char>(section.sh_offset, section.sh_size, "section");
    return std::string_view(table.data, table.size);
  };
  const std::string_view names = contents(sections[header_->e_shstrndx]);
  for (const Elf64_Shdr& section : sections) {
    Require(section.sh_name < names.size(), "section name");
    const std::string_view rest = names.substr(section.sh_name);
    if (rest.substr(0, rest.find('\0')) == name) return contents(section);
  }
  return std::nullopt;
}

}  // namespace torch_deploy::loader
