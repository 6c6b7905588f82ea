// What an instance's own dlopen and dlsym do.
#include <dlfcn.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "interpreter/loader/ending/allocation.h"
#include "interpreter/loader/libc_overrides/replacements.h"
#include "interpreter/loader/linking/namespace.h"
#include "interpreter/loader/linking/shared_rebinding.h"
#include "interpreter/loader/linking/tensor_memory.h"

namespace torch_deploy::loader {

Instance* Namespace::InstanceOf(const void* handle) const {
  const auto found = by_handle_.find(handle);
  return found == by_handle_.end() ? nullptr : found->second;
}

void* Namespace::Find(void* handle, const char* name, const char* version, Instance& caller) const {
  const auto first_in = [&](const Group& group, bool only_private) -> void* {
    for (const Member& member : group) {
      if (only_private && !member.instance) continue;
      if (void* address = FindIn(member, name, version)) return address;
    }
    return nullptr;
  };
  if (handle == RTLD_NEXT) {
    Group group = GroupOf(caller.roots[0]);
    group.erase(group.begin(), std::find(group.begin(), group.end(), Member{&caller}) + 1);
    return first_in(group, false);
  }
  if (handle != RTLD_DEFAULT && handle != ProgramHandle()) {
    Instance* instance = InstanceOf(handle);
    return first_in(GroupOf({instance, instance ? nullptr : static_cast<link_map*>(handle)}),
                    false);
  }
  Group scope;
  if (handle == RTLD_DEFAULT && caller.binds_deep) scope = GroupOf(caller.roots[0]);
  Extend(scope, globals_);
  if (handle == RTLD_DEFAULT) {
    for (const Member& root : caller.roots) Extend(scope, GroupOf(root));
  }
  // This namespace's definition comes first, then the program's, then a shared library's.
  if (void* address = first_in(scope, true)) return address;
  scope.insert(scope.begin(), {nullptr, static_cast<link_map*>(ProgramHandle())});
  return first_in(scope, false);
}

void Namespace::FindGpuFunctions(Instance& instance) const {
  for (const Rebinding& rebinding : *instance.found.library->rebindings) {
    if (!rebinding.gpu_function) continue;
    // What it needs comes first, as two packages may bring two versions of libcudart.
    const char* const name = NameOfGpuFunction(*rebinding.gpu_function);
    void* const needed = Find(instance.map, name, nullptr, instance);
    instance.gpu_functions[*rebinding.gpu_function] =
        needed ? needed : Find(RTLD_DEFAULT, name, nullptr, instance);
  }
}

const Replacements& Namespace::AllReplacements() {
  static const Replacements* const replacements = [] {
    auto* all = new Replacements(ProcessReplacements());
    AddTracking(*all);
    ReplaceTensorMemory(*all);
    for (const auto& [name, function] : ProgramDeallocation()) RebindInHost(name.data(), function);
    // A library stays until its namespace ends.
    (*all)["dlclose"] = AddressOf(+[](void*) { return 0; });
    all->insert({{"dlopen", AddressOf(Dlopen)},
                 {"dlsym", AddressOf(Dlsym)},
                 {"dlvsym", AddressOf(Dlvsym)}});
    return all;
  }();
  return *replacements;
}

void* Namespace::Dlopen(Caller caller, const char* name, int flags) {
  Instance& from = caller.instance();
  if (name && std::strstr(basename(name), "libcuda.so") == basename(name)) {
    from.has_opened_gpu_driver = true;
  }
  try {
    void* handle = name && *name ? from.owner.Open(name, flags, from.search) : ProgramHandle();
    SetDlerror("");
    return handle;
  } catch (const std::exception& error) {
    SetDlerror(error.what());
    return nullptr;
  }
}

void* Namespace::Dlsym(Caller caller, void* handle, const char* name) {
  return Dlvsym(caller, handle, name, nullptr);
}

void* Namespace::Dlvsym(Caller caller, void* handle, const char* name, const char* version) {
  Instance& from = caller.instance();
  Namespace& self = from.owner;
  const std::lock_guard lock(self.mutex_);
  void* address = self.Find(handle, name, version, from);
  if (!address) {
    const Instance* place =
        handle == RTLD_DEFAULT || handle == RTLD_NEXT ? &from : self.InstanceOf(handle);
    const char* path = place ? place->found.path.c_str() : static_cast<link_map*>(handle)->l_name;
    SetDlerror(std::string(*path ? path : program_invocation_name) + ": undefined symbol: " + name +
               (version ? std::string(", version ") + version : ""));
    return nullptr;
  }
  SetDlerror("");
  // What ctypes finds by name must behave as what a library imports.
  const auto replacement = ReplacementFor(name, AllReplacements());
  if (replacement && replacement->gpu_function) {
    void*& known = from.gpu_functions[*replacement->gpu_function];
    if (known && known != address) return address;  // A thunk can lead to only one.
    known = address;
  } else if (!replacement || (self.IsPrivate(address) && !IsTensorMemoryFunction(name))) {
    return address;
  }
  return from.ValueOf(*replacement);
}

}  // namespace torch_deploy::loader
