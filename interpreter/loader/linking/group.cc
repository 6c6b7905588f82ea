#include "interpreter/loader/linking/group.h"

#include <dlfcn.h>

#include <algorithm>
#include <set>
#include <string_view>

namespace torch_deploy::loader {
namespace {

void AddAfterDependencies(Instance* instance, std::set<Instance*>& seen,
                          std::vector<Instance*>& order) {
  if (!instance || !seen.insert(instance).second) return;
  for (const Member& needed : instance->dependencies) {
    AddAfterDependencies(needed.instance, seen, order);
  }
  order.push_back(instance);
}

// Old linkers export these from every library.
bool IsLinkerSymbol(std::string_view name) {
  return name == "_init" || name == "_fini" || name == "_end" || name == "_edata" ||
         name == "__bss_start";
}

}  // namespace

void Extend(Group& group, const Group& members) {
  for (const Member& member : members) {
    if (!std::count(group.begin(), group.end(), member)) group.push_back(member);
  }
}

Group GroupOf(Member root) {
  Group group{root};
  for (size_t index = 0; index < group.size(); ++index) {
    if (const Instance* instance = group[index].instance) Extend(group, instance->dependencies);
  }
  return group;
}

std::vector<Instance*> ConstructionOrder(const Group& group) {
  Instance* const root = group[0].instance;
  std::set<Instance*> seen{root};  // It is last, also in a cycle.
  std::vector<Instance*> order;
  for (auto member = group.rbegin(); member != group.rend(); ++member) {
    AddAfterDependencies(member->instance, seen, order);
  }
  if (root) order.push_back(root);
  return order;
}

void* FindIn(const Member& member, const char* name, const char* version) {
  const Elf64_Sym* symbol = member.instance ? member.instance->elf().Definition(name) : nullptr;
  if (member.instance && !symbol) return nullptr;
  void* address = version ? dlvsym(member.handle(), name, version) : dlsym(member.handle(), name);
  // If its version does not fit, ld.so has gone on to other libraries.
  const bool is_elsewhere = symbol && ELF64_ST_TYPE(symbol->st_info) != STT_TLS &&
                            ELF64_ST_TYPE(symbol->st_info) != STT_GNU_IFUNC &&
                            symbol->st_shndx != SHN_ABS && !member.instance->Contains(address);
  return is_elsewhere ? nullptr : address;
}

bool Interposes(const Group& group, const ElfFile& elf) {
  for (const Elf64_Sym& symbol : elf.symbols()) {
    if (symbol.st_shndx == SHN_UNDEF) continue;
    const char* name = elf.String(symbol.st_name);
    for (const Member& member : group) {
      if (member.instance && member.instance->elf().Definition(name) && !IsLinkerSymbol(name)) {
        return true;
      }
    }
  }
  return false;
}

}  // namespace torch_deploy::loader
