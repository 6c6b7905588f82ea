#include "interpreter/loader/elf/elf_file.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "interpreter/loader/elf/load_error.h"
#include "interpreter/loader/elf/pages.h"

namespace torch_deploy::loader {
namespace {

// PT_GNU_PROPERTY, DT_RELRSZ, DT_RELR and DT_RELRENT, which the headers of glibc 2.28 lack.
constexpr Elf64_Word kPropertiesSegment = 0x6474e553;
constexpr int64_t kPackedRelocationsSize = 35;
constexpr int64_t kPackedRelocations = 36;
constexpr int64_t kPackedRelocationSize = 37;
constexpr uint64_t kAddressLimit = uint64_t{1} << 46;
constexpr uint64_t kThreadLocalLimit = uint64_t{1} << 30;
constexpr Elf64_Half kVersionIndexMask = 0x7fff;

void Require(bool holds, const char* what) {
  if (!holds) throw LoadError(std::string("the file is truncated or corrupt (") + what + ")");
}

bool Fits(uint64_t start, uint64_t size, uint64_t limit) {
  return start <= limit && size <= limit - start;
}

bool IsPowerOfTwo(uint64_t number) { return number > 0 && (number & (number - 1)) == 0; }

}  // namespace

bool IsForAnotherProcessor(const Elf64_Ehdr& header) {
  return std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 &&
         (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB ||
          header.e_machine != kMachine);
}

ElfFile::ElfFile(std::string_view bytes) : bytes_(bytes) {
  ReadHeader();
  ReadSegments();
  ReadDynamic();
  const size_t relocated_symbols = ReadRelocations();
  ReadPackedRelocations();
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
  if (IsForAnotherProcessor(*header_)) {
    throw LoadError(std::string("the library is built for another processor than ") +
                    kProcessorName);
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
    const bool fits_pages = PageDown(segment.p_vaddr) >= memory_size_ &&
                            segment.p_vaddr % PageSize() == segment.p_offset % PageSize();
    if (!fits_pages && segment.p_align < PageSize()) {
      throw LoadError("the library is linked for smaller pages than this system's. Link it with " +
                      ("-z max-page-size=" + std::to_string(PageSize())));
    }
    Require(segment.p_filesz <= segment.p_memsz &&
                Fits(segment.p_vaddr, segment.p_memsz, kAddressLimit) && fits_pages &&
                (segment.p_flags & PF_R),
            "segment layout");
    if (memory_size_ == 0) memory_start_ = PageDown(segment.p_vaddr);
    memory_size_ = PageUp(segment.p_vaddr + segment.p_memsz);
    loaded_file_size_ = std::max<size_t>(loaded_file_size_, segment.p_offset + segment.p_filesz);
  }
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type == PT_TLS) {
      LinkerTable<char>(segment.p_vaddr, segment.p_filesz, "TLS image");
      Require(segment.p_filesz <= segment.p_memsz && segment.p_memsz < kThreadLocalLimit &&
                  IsPowerOfTwo(segment.p_align) && segment.p_align < kThreadLocalLimit,
              "TLS segment");
    } else if (segment.p_type == kPropertiesSegment) {
      Require(IsMapped(segment.p_vaddr, segment.p_memsz, PF_R), "properties");
      LinkerTable<char>(segment.p_vaddr, segment.p_filesz, "properties");
    } else if (segment.p_type == PT_GNU_RELRO) {
      Require(Fits(segment.p_vaddr, segment.p_memsz, memory_size_) &&
                  (segment.p_memsz == 0 || IsMapped(segment.p_vaddr, 0, PF_W)),
              "RELRO segment");
    }
  }
}

void ElfFile::ReadDynamic() {
  const auto is_dynamic = [](const auto& each) { return each.p_type == PT_DYNAMIC; };
  Require(std::count_if(segments_.begin(), segments_.end(), is_dynamic) == 1,
          "no dynamic section, or several");
  const auto* segment = std::find_if(segments_.begin(), segments_.end(), is_dynamic);
  // ld.so relocates it in place, unless it is marked read-only.
  Require(IsMapped(segment->p_vaddr, segment->p_filesz, segment->p_flags & PF_W),
          "dynamic section");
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
        entry.d_tag == DT_RUNPATH || entry.d_tag == DT_AUXILIARY || entry.d_tag == DT_FILTER) {
      String(entry.d_un.d_val);
    }
  }
}

// Returns how many symbols the relocations imply.
size_t ElfFile::ReadRelocations() {
  // ld.so asserts these, which would end the process.
  Require(!Tag(DT_RELA) || (Tag(DT_RELASZ) && Tag(DT_RELAENT) == sizeof(Elf64_Rela)),
          "relocations");
  if (Tag(DT_JMPREL) || Tag(DT_PLTREL)) {
    Require(Tag(DT_JMPREL) && Tag(DT_PLTRELSZ) && Tag(DT_PLTREL) == uint64_t{DT_RELA} &&
                Tag(DT_PLTGOT) && IsMapped(*Tag(DT_PLTGOT), 3 * sizeof(uint64_t), PF_W),
            "PLT relocations");
  }
  const uint32_t writable = has_text_relocations() ? 0 : PF_W;
  const uint64_t constructors = Tag(DT_INIT_ARRAY).value_or(0);
  const uint64_t constructors_size = Tag(DT_INIT_ARRAYSZ).value_or(0);
  size_t symbol_count = 0;
  for (auto [address, size] : {std::pair{DT_RELA, DT_RELASZ}, std::pair{DT_JMPREL, DT_PLTRELSZ}}) {
    if (!Tag(address)) continue;
    const auto table = relocations_.emplace_back(
        LinkerTable<Elf64_Rela>(*Tag(address), *Tag(size) / sizeof(Elf64_Rela), "relocations"));
    const uint64_t relative_count = address == DT_RELA ? Tag(DT_RELACOUNT).value_or(0) : 0;
    Require(*Tag(size) % sizeof(Elf64_Rela) == 0 && relative_count <= table.size, "relocations");
    for (size_t index = 0; index < table.size; ++index) {
      const Elf64_Rela& relocation = table[index];
      const auto type = ELF64_R_TYPE(relocation.r_info);
      Require(type == kRelative || index >= relative_count, "relocation type");
      symbol_count = std::max<size_t>(symbol_count, ELF64_R_SYM(relocation.r_info) + 1);
      if (type == kNoRelocation) continue;
      const size_t words = type == kTlsDescriptor ? 2 : 1;
      Require(IsMapped(relocation.r_offset, words * sizeof(uint64_t), writable),
              "relocation target");
      if (type == kIndirect ||
          (type == kRelative && relocation.r_offset - constructors < constructors_size)) {
        Require(IsMapped(relocation.r_addend, 1, PF_X), "constructor or resolver");
      }
      runs_code_to_relocate_ |= type == kIndirect;
      has_tls_descriptors_ |= type == kTlsDescriptor;
      needs_static_tls_ |= type == kStaticTlsOffset;
    }
  }
  return symbol_count;
}

void ElfFile::ReadPackedRelocations() {
  if (!Tag(kPackedRelocations)) return;
  const char* what = "packed relocations";
  constexpr uint64_t kWord = sizeof(uint64_t);
  const auto size = Tag(kPackedRelocationsSize);
  Require(size && *size % kWord == 0 && Tag(kPackedRelocationSize) == kWord, what);
  const uint32_t writable = has_text_relocations() ? 0 : PF_W;
  // An even entry is an address, and an odd one a bitmap of the 63 words that come next.
  uint64_t next = kAddressLimit;
  for (const uint64_t entry :
       LinkerTable<uint64_t>(*Tag(kPackedRelocations), *size / kWord, what)) {
    const bool is_bitmap = entry & 1;
    if (!is_bitmap) next = entry;
    uint64_t address = next;
    for (uint64_t bits = is_bitmap ? entry >> 1 : 1; bits != 0; bits >>= 1, address += kWord) {
      Require(!(bits & 1) || IsMapped(address, kWord, writable), what);
    }
    next += (is_bitmap ? 63 : 1) * kWord;
  }
}

// Returns how many symbols the hash tables imply.
size_t ElfFile::ReadHashTables() {
  uint64_t count = 0;
  if (auto address = Tag(DT_HASH)) {
    const auto sizes = AtAddress<uint32_t>(*address, 2, "hash table");
    count = sizes[1];
    const uint64_t chains = 2 + uint64_t{sizes[0]};
    const auto table = LinkerTable<uint32_t>(*address, chains + count, "hash table");
    // ld.so prefers the GNU table. Here a symbol is in one chain, once, or a lookup would not end.
    for (uint64_t bucket = 2, steps = 0; bucket < chains && !Tag(DT_GNU_HASH); ++bucket) {
      for (uint32_t symbol = table[bucket]; symbol != 0; symbol = table[chains + symbol]) {
        Require(symbol < count && ++steps <= count, "hash table");
      }
    }
  }
  if (auto address = Tag(DT_GNU_HASH)) {
    const char* what = "GNU hash table";
    const auto sizes = AtAddress<uint32_t>(*address, 4, what);
    const uint64_t bucket_count = sizes[0], first_symbol = sizes[1], bloom_words = sizes[2];
    Require(IsPowerOfTwo(bloom_words), what);
    const uint64_t buckets = *address + 16 + 8 * bloom_words, chains = buckets + 4 * bucket_count;
    uint64_t last = 0;
    buckets_ = AtAddress<uint32_t>(buckets, bucket_count, what);
    for (uint32_t start : buckets_) {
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
    chains_ = AtAddress<uint32_t>(chains, chain_count, what);
    first_chained_ = first_symbol;
    count = std::max(count, first_symbol + chain_count);
  }
  return count;
}

void ElfFile::ReadSymbols(size_t count) {
  Require(Tag(DT_SYMTAB).has_value(), "no symbol table");
  symbols_ = LinkerTable<Elf64_Sym>(*Tag(DT_SYMTAB), count, "symbols");
  for (const Elf64_Sym& symbol : symbols_) {
    String(symbol.st_name);
    if (ELF64_ST_TYPE(symbol.st_info) == STT_GNU_IFUNC && symbol.st_shndx != SHN_UNDEF) {
      Require(IsMapped(symbol.st_value, 1, PF_X), "resolver");
      runs_code_to_relocate_ = true;
    }
  }
}

void ElfFile::ReadVersions() {
  const char* what = "symbol versions";
  if (auto address = Tag(DT_VERSYM)) {
    versions_ = LinkerTable<Elf64_Half>(*address, symbols_.size, what);
  }
  Require(Tag(DT_VERSYM) || !(Tag(DT_VERNEED) || Tag(DT_VERDEF)), what);
  Require(Tag(DT_VERNEED) != uint64_t{0} && Tag(DT_VERDEF) != uint64_t{0}, what);
  int highest = VER_NDX_GLOBAL;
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
      highest = std::max(highest, version.vna_other & kVersionIndexMask);
      version_at = advance(version_at, version.vna_next);
    }
    at = advance(at, need.vn_next);
  }
  for (uint64_t at = Tag(DT_VERDEF).value_or(0); at != 0;) {
    const Elf64_Verdef& definition = LinkerTable<Elf64_Verdef>(at, 1, what)[0];
    String(LinkerTable<Elf64_Verdaux>(at + definition.vd_aux, 1, what)[0].vda_name);
    highest = std::max(highest, definition.vd_ndx & kVersionIndexMask);
    at = advance(at, definition.vd_next);
  }
  for (const Elf64_Half version : versions_)
    Require((version & kVersionIndexMask) <= highest, what);
}

void ElfFile::CheckConstructors() const {
  if (auto function = Tag(DT_INIT)) Require(IsMapped(*function, 1, PF_X), "constructor");
  if (auto size = Tag(DT_INIT_ARRAYSZ).value_or(0)) {
    Require(Tag(DT_INIT_ARRAY) && IsMapped(*Tag(DT_INIT_ARRAY), size, PF_R), "constructors");
  }
  if (auto function = Tag(DT_FINI)) Require(IsMapped(*function, 1, PF_X), "destructor");
  if (auto size = Tag(DT_FINI_ARRAYSZ).value_or(0)) {
    Require(Tag(DT_FINI_ARRAY) && IsMapped(*Tag(DT_FINI_ARRAY), size, PF_R), "destructors");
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

const Elf64_Sym* ElfFile::Definition(std::string_view name) const {
  const auto defines = [&](const Elf64_Sym& symbol) {
    return symbol.st_shndx != SHN_UNDEF && ELF64_ST_BIND(symbol.st_info) != STB_LOCAL &&
           name == String(symbol.st_name);
  };
  if (buckets_.size == 0) {
    const auto* found = std::find_if(symbols_.begin(), symbols_.end(), defines);
    return found == symbols_.end() ? nullptr : found;
  }
  uint32_t hash = 5381;
  for (const unsigned char letter : name) hash = hash * 33 + letter;
  for (size_t index = buckets_[hash % buckets_.size]; index != 0; ++index) {
    const uint32_t entry = chains_[index - first_chained_];
    if ((entry | 1) == (hash | 1) && defines(symbols_[index])) return &symbols_[index];
    if (entry & 1) break;
  }
  return nullptr;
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
