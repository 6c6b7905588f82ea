#include "interpreter/loader/linking/shadow.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "interpreter/loader/elf/load_error.h"
#include "interpreter/loader/elf/pages.h"
#include "interpreter/loader/linking/relocation_record.h"

namespace torch_deploy::loader {
namespace {

constexpr int64_t kDroppedTags[] = {DT_NEEDED,     DT_SONAME,       DT_RPATH,         DT_RUNPATH,
                                    DT_INIT,       DT_INIT_ARRAY,   DT_INIT_ARRAYSZ,  DT_FINI,
                                    DT_FINI_ARRAY, DT_FINI_ARRAYSZ, kCodeRewritingTag};

// A process has little static TLS, and Arm's libc10 cannot load without some. ld.so would hand it
// out to libraries that can do without, but not to one that needs more alignment than it has.
constexpr uint64_t kDynamicTlsAlignment = 256;

template <class T>
std::string_view BytesOf(const T* items, size_t count = 1) {
  return {reinterpret_cast<const char*>(items), count * sizeof(T)};
}

// ld.so knows libraries by name, and descriptor numbers are used again. So each shadow spells
// its path in a way of its own, with a serial number as a run of "./" and "/".
std::string UniquePath(const Descriptor& file) {
  static std::atomic<uint64_t> count = 0;
  std::string path = Descriptor::Folder();
  for (uint64_t serial = ++count; serial > 0; serial >>= 1) path += serial & 1 ? "./" : "/";
  return path + std::to_string(file.number());
}

int Protection(const Elf64_Phdr& segment) {
  return PROT_READ | (segment.p_flags & PF_W ? PROT_WRITE : 0) |
         (segment.p_flags & PF_X ? PROT_EXEC : 0);
}

size_t MappedFileSize(const Elf64_Phdr& segment) {
  return PageUp(segment.p_offset + segment.p_filesz) - PageDown(segment.p_offset);
}

}  // namespace

Shadow::Shadow(const ElfFile& elf, const std::string& label, Descriptor original)
    : elf_(elf),
      original_(std::move(original)),
      file_(Descriptor::InMemory(label)),
      path_(UniquePath(file_)),
      thunks_offset_(PageUp(elf.loaded_file_size())) {}

uint64_t ThunkAddress(const ElfFile& elf, size_t index) {
  return elf.memory_size() + index * sizeof(ThunkCode);
}

template <class T>
void Shadow::Edit(const T& original, const T& value) {
  edits_[elf_.OffsetOf(&original)] = BytesOf(&value);
}

void Shadow::CopyWhatIsLoaded(const void* omitted_table) const {
  const bool needs_code = elf_.runs_code_to_relocate() || elf_.has_text_relocations();
  for (const Elf64_Phdr& segment : elf_.segments()) {
    if (segment.p_type == PT_LOAD && (needs_code || segment.p_flags & PF_W)) {
      const size_t start = PageDown(segment.p_offset);
      file_.Write(start, elf_.bytes().substr(start, MappedFileSize(segment)));
    }
  }
  for (std::string_view table : elf_.linker_tables()) {
    if (table.data() != omitted_table) file_.Write(elf_.OffsetOf(table.data()), table);
  }
}

// ld.so keeps one STB_GNU_UNIQUE symbol for the process. This keeps one for the namespace.
void Shadow::EditSymbols(const ShadowPlan& plan) {
  const auto as_global = [](Elf64_Sym symbol) {
    symbol.st_info = ELF64_ST_INFO(STB_GLOBAL, ELF64_ST_TYPE(symbol.st_info));
    return symbol;
  };
  for (const Elf64_Sym* original : plan.defined_here) Edit(*original, as_global(*original));
  for (const Elf64_Sym* original : plan.defined_elsewhere) {
    Elf64_Sym symbol = as_global(*original);
    symbol.st_shndx = SHN_UNDEF;
    symbol.st_value = 0;
    Edit(*original, symbol);
    if (elf_.versions().size > 0) {
      Edit(elf_.versions()[original - elf_.symbols().data], Elf64_Half{VER_NDX_GLOBAL});
    }
  }
}

void Shadow::WriteThunks(const ShadowPlan& plan) const {
  std::vector<ThunkCode> thunks;
  for (const auto& [name, target] : *plan.replacements) {
    ThunkCode& code = thunks.emplace_back();
    code.context = plan.thunk_context;
    code.target = target;
  }
  file_.Write(thunks_offset_, BytesOf(thunks.data(), thunks.size()));
}

void Shadow::Write(const ShadowPlan& plan) {
  const Elf64_Rela* const replayed = plan.is_replayed ? RecordableRelocations(elf_).data : nullptr;
  CopyWhatIsLoaded(replayed);
  EditSymbols(plan);
  WriteThunks(plan);

  const size_t thunks_address = elf_.memory_size();
  const size_t thunks_size = PageUp(plan.replacements->size() * sizeof(ThunkCode));
  const size_t extra_address = thunks_address + thunks_size;
  const size_t extra_offset = thunks_offset_ + thunks_size;
  std::string extra;
  const auto add_name = [&](const std::string& name) {
    const uint64_t from_strings = extra_address + extra.size() - *elf_.Tag(DT_STRTAB);
    extra.append(name.c_str(), name.size() + 1);
    return from_strings;
  };

  std::vector<Elf64_Dyn> dynamic;
  for (const std::string& name : plan.needed) dynamic.push_back({DT_NEEDED, {add_name(name)}});
  for (const Elf64_Dyn& entry : elf_.dynamic()) {
    if (!std::count(std::begin(kDroppedTags), std::end(kDroppedTags), entry.d_tag)) {
      dynamic.push_back(entry);
    }
    // Nothing of an instance outlives its namespace, whatever the library has asked for.
    if (entry.d_tag == DT_FLAGS_1) dynamic.back().d_un.d_val &= ~uint64_t{DF_1_NODELETE};
  }
  if (replayed) {
    const std::vector<Elf64_Rela> left = UnrecordedRelocations(elf_);
    file_.Write(elf_.OffsetOf(replayed), BytesOf(left.data(), left.size()));
    for (Elf64_Dyn& entry : dynamic) {
      if (entry.d_tag == DT_RELASZ) entry.d_un.d_val = left.size() * sizeof(Elf64_Rela);
      if (entry.d_tag == DT_RELACOUNT) entry.d_un.d_val = 0;
    }
  }
  dynamic.push_back({DT_NULL, {0}});
  const std::string_view dynamic_bytes = BytesOf(dynamic.data(), dynamic.size());
  for (const Elf64_Verneed* need : elf_.version_needs()) {
    if (const auto name = plan.renamed.find(elf_.String(need->vn_file));
        name != plan.renamed.end()) {
      Edit(need->vn_file, static_cast<Elf64_Word>(add_name(name->second)));
    }
  }
  extra.resize((extra.size() + 15) & ~size_t{15});

  std::vector<Elf64_Phdr> segments;
  for (Elf64_Phdr segment : elf_.segments()) {
    // RELRO waits until the imports are rebound.
    if (segment.p_type == PT_PHDR || segment.p_type == PT_GNU_RELRO) continue;
    if (segment.p_type == PT_TLS && elf_.has_optional_static_tls()) {
      segment.p_align = std::max(segment.p_align, kDynamicTlsAlignment);
    }
    if (segment.p_type == PT_DYNAMIC && dynamic_bytes.size() <= segment.p_filesz) {
      // Debuggers only find a library's symbols if this section is where the file has it.
      edits_[elf_.OffsetOf(elf_.dynamic().data)] = dynamic_bytes;
    } else if (segment.p_type == PT_DYNAMIC) {
      segment.p_offset = extra_offset + extra.size();
      segment.p_vaddr = segment.p_paddr = extra_address + extra.size();
      segment.p_filesz = segment.p_memsz = dynamic_bytes.size();
      extra += dynamic_bytes;
    }
    segments.push_back(segment);
  }
  const size_t segments_offset = extra_offset + extra.size();
  const size_t extra_size = extra.size() + (segments.size() + 2) * sizeof(Elf64_Phdr);
  segments.push_back({PT_LOAD, PF_R | PF_X, thunks_offset_, thunks_address, thunks_address,
                      thunks_size, thunks_size, PageSize()});
  segments.push_back({PT_LOAD, PF_R | PF_W, extra_offset, extra_address, extra_address, extra_size,
                      extra_size, PageSize()});
  extra += BytesOf(segments.data(), segments.size());
  file_.Write(extra_offset, extra);

  for (const auto& [offset, bytes] : edits_) file_.Write(offset, bytes);
  Elf64_Ehdr header = elf_.header();
  header.e_phoff = segments_offset;
  header.e_phnum = segments.size();
  header.e_shoff = header.e_shnum = header.e_shstrndx = 0;
  file_.Write(0, BytesOf(&header));
}

// The start and end in the file of the pages that hold nothing but symbols.
std::pair<size_t, size_t> Shadow::SymbolPages() const {
  return {PageUp(elf_.OffsetOf(elf_.symbols().begin())),
          PageDown(elf_.OffsetOf(elf_.symbols().end()))};
}

std::optional<Descriptor> Shadow::ShareSymbols() const {
  constexpr size_t kManyEdits = 200;
  if (edits_.size() < kManyEdits) return std::nullopt;
  const auto [start, end] = SymbolPages();
  if (end <= start) return std::nullopt;
  Descriptor symbols = Descriptor::InMemory("symbols");
  off_t from = start;
  CheckSystemCall(
      sendfile(symbols.number(), file_.number(), &from, end - start) == ssize_t(end - start),
      "cannot copy the symbols");
  return symbols;
}

void Shadow::MapOriginal(uintptr_t base, const Descriptor* symbols) const {
  for (const Elf64_Phdr& segment : elf_.segments()) {
    if (segment.p_type != PT_LOAD || segment.p_filesz == 0) continue;
    if (segment.p_flags & PF_W || elf_.has_text_relocations()) {
      MapRelocated(segment, base);
    } else {
      MapConstant(segment, base, symbols);
    }
  }
  // A kernel that cannot do this only keeps more memory.
  fallocate(file_.number(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, thunks_offset_);
}

void Shadow::MapConstant(const Elf64_Phdr& segment, uintptr_t base,
                         const Descriptor* symbols) const {
  char* const start = reinterpret_cast<char*>(base + PageDown(segment.p_vaddr));
  const size_t offset = PageDown(segment.p_offset);
  const auto map = [&](char* at, size_t size, const Descriptor& file, size_t from) {
    CheckSystemCall(
        mmap(at, size, Protection(segment), MAP_PRIVATE | MAP_FIXED, file.number(), from) == at,
        "cannot map the library");
  };
  map(start, MappedFileSize(segment), original_, offset);
  if (symbols) {
    const auto [first, end] = SymbolPages();
    if (first - segment.p_offset < segment.p_filesz)
      map(start + (first - offset), end - first, *symbols, 0);
  }

  const auto first = edits_.lower_bound(segment.p_offset);
  const auto end = edits_.lower_bound(segment.p_offset + segment.p_filesz);
  if (first == end) return;
  const auto& [last_offset, last_bytes] = *std::prev(end);
  char* const pages = start + (PageDown(first->first) - offset);
  const size_t size = PageUp(last_offset + last_bytes.size()) - PageDown(first->first);
  CheckSystemCall(mprotect(pages, size, PROT_READ | PROT_WRITE) == 0, "cannot edit the symbols");
  for (auto edit = first; edit != end; ++edit) {
    char* const place = start + (edit->first - offset);
    const std::string& bytes = edit->second;
    // Writing would copy the page, even if it has the edit already.
    if (bytes.compare(0, bytes.size(), place, bytes.size()) != 0) bytes.copy(place, bytes.size());
  }
  CheckSystemCall(mprotect(pages, size, Protection(segment)) == 0, "cannot edit the symbols");
}

void Shadow::MapRelocated(const Elf64_Phdr& segment, uintptr_t base) const {
  char* const start = reinterpret_cast<char*>(base + PageDown(segment.p_vaddr));
  const size_t size = MappedFileSize(segment);
  auto* const fresh = static_cast<char*>(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE,
                                              original_.number(), PageDown(segment.p_offset)));
  CheckSystemCall(fresh != MAP_FAILED, "cannot map the library");
  for (size_t page = 0; page < size; page += PageSize()) {
    if (std::memcmp(fresh + page, start + page, PageSize()) != 0) {
      std::memcpy(fresh + page, start + page, PageSize());
    }
  }
  CheckSystemCall(mprotect(fresh, size, Protection(segment)) == 0 &&
                      mremap(fresh, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == start,
                  "cannot map the library");
}

Head::Head(const std::vector<std::string>& needed, void (*before_constructors)())
    : file_(Descriptor::InMemory("head")), path_(UniquePath(file_)) {
  struct Start {
    Elf64_Ehdr header;
    Elf64_Phdr segments[3];
    Elf64_Sym null_symbol;
    void (*preinit)();
  } start{};
  std::string strings(1, '\0');
  std::vector<Elf64_Dyn> dynamic;
  for (const std::string& name : needed) {
    dynamic.push_back({DT_NEEDED, {strings.size()}});
    strings.append(name.c_str(), name.size() + 1);
  }
  if ((start.preinit = before_constructors)) {
    dynamic.push_back({DT_PREINIT_ARRAY, {offsetof(Start, preinit)}});
    dynamic.push_back({DT_PREINIT_ARRAYSZ, {sizeof start.preinit}});
  }
  const size_t dynamic_size = (dynamic.size() + 4) * sizeof(Elf64_Dyn);
  const size_t size = sizeof start + dynamic_size + strings.size();
  dynamic.insert(dynamic.end(), {{DT_STRTAB, {sizeof start + dynamic_size}},
                                 {DT_STRSZ, {strings.size()}},
                                 {DT_SYMTAB, {offsetof(Start, null_symbol)}},
                                 {DT_NULL, {0}}});
  Elf64_Ehdr& header = start.header;
  std::memcpy(header.e_ident, ELFMAG "\2\1\1", EI_VERSION + 1);  // 64 bits, little-endian
  header.e_type = ET_DYN;
  header.e_machine = kMachine;
  header.e_version = EV_CURRENT;
  header.e_ehsize = header.e_phoff = sizeof header;
  header.e_phentsize = sizeof(Elf64_Phdr);
  header.e_phnum = std::size(start.segments);
  start.segments[0] = {PT_LOAD, PF_R | PF_W, 0, 0, 0, size, size, PageSize()};
  start.segments[1] = {PT_DYNAMIC,   PF_R | PF_W,  sizeof start, sizeof start,
                       sizeof start, dynamic_size, dynamic_size, alignof(Elf64_Dyn)};
  start.segments[2] = {PT_GNU_STACK, PF_R | PF_W};  // Without it, stacks become executable.
  file_.Write(0, BytesOf(&start));
  file_.Write(sizeof start, BytesOf(dynamic.data(), dynamic.size()));
  file_.Write(sizeof start + dynamic_size, strings);
}

}  // namespace torch_deploy::loader
