#include "interpreter/loader/linking/rebinding.h"

#include <dlfcn.h>
#include <link.h>

#include <iterator>
#include <unordered_map>

#include "interpreter/loader/ending/allocation.h"
#include "interpreter/loader/ending/gpu_resources.h"
#include "interpreter/loader/libc_overrides/environment.h"
#include "interpreter/loader/libc_overrides/replacements.h"
#include "interpreter/loader/linking/tensor_memory.h"

TORCH_DEPLOY_ASSEMBLY_FUNCTION(torch_deploy_static_tls, TORCH_DEPLOY_STATIC_TLS_CODE);

namespace torch_deploy::loader {
namespace {

struct ThreadLocalPlace {
  uintptr_t address;
  uint64_t module = 0;
  uint64_t offset = 0;
  // Its variables are at the same distance from each thread's pointer.
  bool is_in_program = false;
};

// `address` is this thread's copy of a thread-local variable.
ThreadLocalPlace LocateThreadLocal(uintptr_t address) {
  ThreadLocalPlace result{address};
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* data) {
        auto& place = *static_cast<ThreadLocalPlace*>(data);
        const uint64_t offset = place.address - reinterpret_cast<uintptr_t>(info->dlpi_tls_data);
        for (const auto& segment : Table<Elf64_Phdr>{info->dlpi_phdr, info->dlpi_phnum}) {
          if (segment.p_type == PT_TLS && offset < segment.p_memsz) {
            place.module = info->dlpi_tls_modid;
            place.offset = offset;
            place.is_in_program = !*info->dlpi_name;
            return 1;
          }
        }
        return 0;
      },
      &result);
  return result;
}

}  // namespace

// Some wheels import these with no version. They must still pair with the host's.
bool IsNewOrDelete(std::string_view name) {
  const std::string_view start = name.substr(0, 4);
  return start == "_Znw" || start == "_Zna" || start == "_Zdl" || start == "_Zda";
}

std::optional<Rebinding> ReplacementFor(std::string_view name, const Replacements& replacements) {
  if (IsNameOfEnviron(name)) return Rebinding{0, Rebinding::kEnviron};
  for (const Replacements* direct : {&DirectReplacements(), &PrivateDeallocation()}) {
    if (const auto found = direct->find(name); found != direct->end()) {
      return Rebinding{0, Rebinding::kValue, reinterpret_cast<uint64_t>(found->second)};
    }
  }
  const auto found = replacements.find(name);
  if (found == replacements.end()) return std::nullopt;
  return Rebinding{0, Rebinding::kThunk, uint64_t(std::distance(replacements.begin(), found)),
                   PlaceOfGpuFunction(name)};
}

void* ProgramHandle() {
  static void* const handle = dlopen(nullptr, RTLD_LAZY);
  return handle;
}

std::vector<Rebinding> FindRebindings(const ElfFile& elf, void* scope,
                                      const Replacements& replacements,
                                      const std::function<bool(const void*)>& is_private) {
  const auto find_target = [&](size_t index, const char* name) -> void* {
    // What the C and C++ runtimes export has a version, and what Python and torch export has none.
    const bool has_version = elf.versions().size > 0 && elf.versions()[index] > VER_NDX_GLOBAL;
    if (!has_version && !IsNewOrDelete(name)) return nullptr;
    void* global = dlsym(ProgramHandle(), name);
    void* deep = global ? dlsym(scope, name) : nullptr;
    return deep && deep != global && !is_private(deep) ? global : nullptr;
  };

  // Another private library may define it, as one with an allocator of its own does `new`.
  const auto find_own = [&](const char* name) {
    const auto own = ReplacementFor(name, replacements);
    if (IsTensorMemoryFunction(name)) return own;
    const void* const found = own ? dlsym(scope, name) : nullptr;
    return own && (own->gpu_function ? found != nullptr : !is_private(found)) ? own : std::nullopt;
  };

  std::vector<Rebinding> rebindings;
  std::unordered_map<size_t, std::pair<uintptr_t, std::optional<Rebinding>>> targets;
  for (const auto& table : elf.relocations()) {
    for (const Elf64_Rela& relocation : table) {
      const size_t type = ELF64_R_TYPE(relocation.r_info), index = ELF64_R_SYM(relocation.r_info);
      if (type == kNoRelocation || index == 0) continue;
      const char* name = elf.String(elf.symbols()[index].st_name);
      if (elf.symbols()[index].st_shndx != SHN_UNDEF && !IsTensorMemoryFunction(name)) continue;
      const auto [known, is_new] = targets.try_emplace(index);
      auto& [target, own] = known->second;
      if (is_new) {
        target = reinterpret_cast<uintptr_t>(find_target(index, name));
        own = find_own(name);
      }
      const uint64_t address = relocation.r_offset;
      // A slot takes no addend. With -z mark-plt, the linker keeps a note of its own there.
      const bool is_slot = type == kDataSlot || type == kJumpSlot;
      const uint64_t addend = is_slot ? 0 : relocation.r_addend;

      if (is_slot || type == kAbsolute) {
        if (own) {
          rebindings.push_back({address, own->kind, own->value, own->gpu_function});
        } else if (target) {
          rebindings.push_back({address, Rebinding::kValue, target + addend});
        }
      } else if (target && (type == kTlsModule || type == kTlsOffset)) {
        // std::call_once, in a host that links libstdc++ statically.
        if (const ThreadLocalPlace place = LocateThreadLocal(target); place.module != 0) {
          rebindings.push_back({address, Rebinding::kValue,
                                type == kTlsModule ? place.module : place.offset + addend});
        }
      } else if (target && type == kTlsDescriptor && LocateThreadLocal(target).is_in_program) {
        const auto function = reinterpret_cast<uint64_t>(torch_deploy_static_tls);
        rebindings.push_back({address, Rebinding::kValue, function});
        rebindings.push_back(
            {address + sizeof function, Rebinding::kValue, target + addend - ThreadPointer()});
      }
    }
  }
  return rebindings;
}

}  // namespace torch_deploy::loader
