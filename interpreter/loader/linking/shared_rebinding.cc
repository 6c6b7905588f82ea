#include "interpreter/loader/linking/shared_rebinding.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <mutex>
#include <set>
#include <utility>

#include "interpreter/loader/elf/pages.h"
#include "interpreter/loader/ending/allocation.h"
#include "interpreter/loader/ending/loaded_objects.h"
#include "interpreter/loader/ending/threads.h"
#include "interpreter/loader/libc_overrides/process_state.h"
#include "interpreter/loader/libc_overrides/replacements.h"
#include "interpreter/loader/linking/library.h"
#include "interpreter/loader/linking/shadow.h"

// A shared library's own dlopen cannot be wrapped, as ld.so goes by the return address. So what it
// opens is rebound when it first looks up a symbol there, in a dlsym that keeps that address.
TORCH_DEPLOY_ASSEMBLY_FUNCTION(torch_deploy_shared_dlsym,
                               TORCH_DEPLOY_DETOUR_CODE(torch_deploy_before_dlsym));

namespace torch_deploy::loader {

// Returns the real dlsym.
extern "C" [[gnu::used, gnu::visibility("hidden")]] void* torch_deploy_before_dlsym(void* handle) {
  if (ProcessState::OfThisThread() && handle != RTLD_NEXT && handle != ProgramHandle()) {
    RebindShared(handle);
  }
  return AddressOf(dlsym);
}

namespace {

// On the host's threads, these do what the C library's do.
const Replacements& SharedReplacements() {
  static const Replacements* const replacements = [] {
    auto* all = new Replacements{{"dlsym", AddressOf(torch_deploy_shared_dlsym)}};
    all->insert(DirectReplacements().begin(), DirectReplacements().end());
    all->merge(SharedEnvironmentReplacements());
    all->merge(SharedThreadReplacements());
    TrackSharedThreads(*all);
    return all;
  }();
  return *replacements;
}

// Not LoaderMutex(), as a constructor may get here under ld.so's lock. Never call ld.so under it.
std::unique_lock<std::mutex> Guard() {
  static std::mutex mutex;
  // fork() must not hold this while it waits for a load to end.
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { LoaderMutex().lock(), mutex.lock(); },
                     [] { mutex.unlock(), LoaderMutex().unlock(); }, [] { mutex.unlock(); });
  return std::unique_lock(mutex);
}

// A library as ld.so has it in memory. Its file may have been replaced since.
class Loaded {
 public:
  explicit Loaded(const link_map& map) : map_(map) {
    dl_iterate_phdr(
        [](dl_phdr_info* info, size_t, void* data) {
          auto& self = *static_cast<Loaded*>(data);
          if (info->dlpi_name != self.map_.l_name) return 0;
          self.segments_ = {info->dlpi_phdr, info->dlpi_phnum};
          return 1;
        },
        this);
  }

  std::vector<const char*> Needed() const {
    std::vector<const char*> names;
    for (const Elf64_Dyn* entry = map_.l_ld; entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == DT_NEEDED) names.push_back(At<char>(DT_STRTAB) + entry->d_un.d_val);
    }
    return names;
  }

  // `environment` is what it will know as environ.
  void Rebind(char*** environment) const {
    if (SegmentOf(PT_LOAD, reinterpret_cast<uintptr_t>(&RebindShared))) return;  // They call libc.
    RebindEach([&](const char* name, bool is_defined) -> void* {
      // The C library calls its own free as an import, so that programs can replace it.
      for (const Replacements* table : {&SharedDeallocation(), &SharedReplacements()}) {
        if (const auto found = table->find(name); found != table->end()) return found->second;
        if (is_defined) return nullptr;
      }
      return IsNameOfEnviron(name) ? environment : nullptr;
    });
  }

  // `choose` gets a symbol's name and whether this library defines it. Null leaves it alone.
  template <class Choose>
  void RebindEach(const Choose& choose) const {
    for (auto [table, size] : {std::pair{DT_RELA, DT_RELASZ}, std::pair{DT_JMPREL, DT_PLTRELSZ}}) {
      const Elf64_Rela* const relocations = At<Elf64_Rela>(table);
      const Elf64_Sym* const symbols = At<Elf64_Sym>(DT_SYMTAB);
      const char* const names = At<char>(DT_STRTAB);
      const size_t count = Tag(size) / sizeof(Elf64_Rela);
      for (size_t index = table == DT_RELA ? Tag(DT_RELACOUNT) : 0; index < count; ++index) {
        const auto type = ELF64_R_TYPE(relocations[index].r_info);
        if (type != kDataSlot && type != kJumpSlot) continue;
        const Elf64_Sym& symbol = symbols[ELF64_R_SYM(relocations[index].r_info)];
        if (void* value = choose(names + symbol.st_name, symbol.st_shndx != SHN_UNDEF)) {
          Write(map_.l_addr + relocations[index].r_offset, value);
        }
      }
    }
  }

 private:
  uint64_t Tag(int64_t tag) const {
    const Elf64_Dyn* entry = map_.l_ld;
    while (entry->d_tag != DT_NULL && entry->d_tag != tag) ++entry;
    return entry->d_tag == tag ? entry->d_un.d_val : 0;
  }

  // ld.so has added the base to it, unless the dynamic section is read-only.
  template <class T>
  const T* At(int64_t tag) const {
    const uint64_t address = Tag(tag);
    return reinterpret_cast<const T*>(address < map_.l_addr ? map_.l_addr + address : address);
  }

  const Elf64_Phdr* SegmentOf(uint32_t type, uintptr_t address) const {
    for (const Elf64_Phdr& each : segments_) {
      if (each.p_type == type && address - map_.l_addr - each.p_vaddr < each.p_memsz) return &each;
    }
    return nullptr;
  }

  void Write(uintptr_t address, void* value) const {
    void** const place = reinterpret_cast<void**>(address);
    const auto guard = Guard();
    if (*place == value) return;
    const Elf64_Phdr* relro = SegmentOf(PT_GNU_RELRO, address);
    const bool is_protected =
        relro && address < PageDown(map_.l_addr + relro->p_vaddr + relro->p_memsz);
    void* const page = reinterpret_cast<void*>(PageDown(address));
    if (is_protected && mprotect(page, PageSize(), PROT_READ | PROT_WRITE) != 0) return;
    __atomic_store_n(place, value, __ATOMIC_RELEASE);
    if (is_protected) mprotect(page, PageSize(), PROT_READ);
  }

  const link_map& map_;
  Table<Elf64_Phdr> segments_;
};

const Head* loading_head;

// The new libraries follow their head in ld.so's list. Some constructors read environ itself, as
// OpenMP's does.
void RebindNewLibraries() {
  const auto* map = static_cast<const link_map*>(ProgramHandle());
  while (map->l_name != loading_head->path()) map = map->l_next;
  while ((map = map->l_next)) {
    Loaded(*map).Rebind(&ProcessState::OfThisThread()->environment.entries());
  }
}

}  // namespace

void RebindShared(void* handle) {
  static auto& done = *new std::set<void*>;
  if (const auto guard = Guard(); !handle || done.count(handle)) return;
  const Loaded library(*static_cast<link_map*>(handle));
  library.Rebind(&environ);
  if (const auto guard = Guard(); !done.insert(handle).second) return;
  for (const char* name : library.Needed()) RebindShared(dlopen(name, RTLD_LAZY | RTLD_NOLOAD));
}

void RebindInHost(const char* name, void* function) {
  for (const auto& [base, path] : LoadedObjects()) {
    void* const handle = dlopen(path.empty() ? nullptr : path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (!handle) continue;
    Loaded(*static_cast<link_map*>(handle)).RebindEach([&](const char* symbol, bool) {
      return std::strcmp(symbol, name) == 0 ? function : nullptr;
    });
    dlclose(handle);
  }
}

void* LoadRebound(const std::vector<std::string>& names, int flags) {
  const Head head(names, RebindNewLibraries);
  loading_head = &head;
  void* const handle = dlopen(head.path().c_str(), flags & ~RTLD_NODELETE);
  if (!handle) return nullptr;
  for (const std::string& name : names) RebindShared(dlopen(name.c_str(), flags | RTLD_NOLOAD));
  return handle;
}

}  // namespace torch_deploy::loader
