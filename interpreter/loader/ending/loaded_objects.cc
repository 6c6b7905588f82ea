#include "interpreter/loader/ending/loaded_objects.h"

#include "interpreter/loader/elf/elf_file.h"

namespace torch_deploy::loader {

std::vector<LoadedObject> LoadedObjects() {
  std::vector<LoadedObject> all;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* all) {
        static_cast<std::vector<LoadedObject>*>(all)->push_back({info->dlpi_addr, info->dlpi_name});
        return 0;
      },
      &all);
  return all;
}

std::vector<Range> SegmentsAround(const void* address, uint32_t flags) {
  struct Search {
    uintptr_t address;
    uint32_t flags;
    std::vector<Range> found = {};
  } search{reinterpret_cast<uintptr_t>(address), flags};
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* data) -> int {
        auto& [address, flags, found] = *static_cast<Search*>(data);
        bool holds_address = false;
        for (const auto& segment : Table<Elf64_Phdr>{info->dlpi_phdr, info->dlpi_phnum}) {
          if (segment.p_type != PT_LOAD) continue;
          const uintptr_t start = info->dlpi_addr + segment.p_vaddr;
          holds_address |= address - start < segment.p_memsz;
          if ((segment.p_flags & flags) == flags) found.push_back({start, start + segment.p_memsz});
        }
        if (!holds_address) found.clear();
        return holds_address;
      },
      &search);
  return search.found;
}

}  // namespace torch_deploy::loader
