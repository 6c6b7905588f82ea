#include "interpreter/loader/linking/relocation_record.h"

#include <algorithm>
#include <cstring>
#include <iterator>

namespace torch_deploy::loader {
namespace {

// Says which relocations a record covers.
class Coverage {
 public:
  explicit Coverage(const ElfFile& elf) {
    for (const Elf64_Phdr& segment : elf.segments()) {
      if (segment.p_type == PT_TLS) thread_image_ = {segment.p_vaddr, segment.p_filesz};
    }
  }

  bool Has(const Elf64_Rela& relocation) const {
    const auto type = ELF64_R_TYPE(relocation.r_info);
    // ld.so may copy the first values of thread-local variables before it returns.
    return (type == kRelative || type == kAbsolute || type == kDataSlot) &&
           relocation.r_offset - thread_image_.base >= thread_image_.size;
  }

 private:
  Extent thread_image_{};
};

bool IsRelative(const Elf64_Rela& relocation) {
  return ELF64_R_TYPE(relocation.r_info) == kRelative;
}

}  // namespace

Table<Elf64_Rela> RecordableRelocations(const ElfFile& elf) {
  if (!elf.Tag(DT_RELA) || elf.has_text_relocations()) return {};
  const Table<Elf64_Rela> table = elf.relocations().front();
  // Some linkers count the PLT's relocations in this table too.
  const uint64_t to_plt = elf.Tag(DT_JMPREL).value_or(0) - *elf.Tag(DT_RELA);
  return to_plt < table.size * sizeof(Elf64_Rela) ? Table<Elf64_Rela>{} : table;
}

std::vector<Elf64_Rela> UnrecordedRelocations(const ElfFile& elf) {
  const Coverage coverage(elf);
  const Table<Elf64_Rela> all = RecordableRelocations(elf);
  std::vector<Elf64_Rela> left;
  std::copy_if(all.begin(), all.end(), std::back_inserter(left),
               [&](const Elf64_Rela& relocation) { return !coverage.Has(relocation); });
  return left;
}

RelocationRecord::RelocationRecord(const ElfFile& elf, uintptr_t base, const Extents& instances)
    : elf_(elf) {
  const Coverage coverage(elf);
  auto definer = instances.end();
  for (const Elf64_Rela& relocation : RecordableRelocations(elf)) {
    if (IsRelative(relocation) || !coverage.Has(relocation)) continue;
    uint64_t value;
    std::memcpy(&value, reinterpret_cast<const void*>(base + relocation.r_offset), sizeof value);
    const uint64_t symbol = value - relocation.r_addend;
    // A symbol such as _end lies just past the last byte.
    const auto defines = [&](const Extent& each) { return symbol - each.base <= each.size; };
    if (definer == instances.end() || !defines(*definer)) {
      definer = std::find_if(instances.begin(), instances.end(), defines);
    }
    symbolic_.push_back(definer == instances.end()
                            ? Word{value, -1}
                            : Word{value - definer->base, definer - instances.begin()});
  }
}

void RelocationRecord::Replay(uintptr_t base, const Extents& instances) const {
  const Coverage coverage(elf_);
  auto word = symbolic_.begin();
  for (const Elf64_Rela& relocation : RecordableRelocations(elf_)) {
    if (!coverage.Has(relocation)) continue;
    uint64_t value = base + relocation.r_addend;
    if (!IsRelative(relocation)) {
      value = word->value + (word->instance < 0 ? 0 : instances[word->instance].base);
      ++word;
    }
    std::memcpy(reinterpret_cast<void*>(base + relocation.r_offset), &value, sizeof value);
  }
}

}  // namespace torch_deploy::loader
