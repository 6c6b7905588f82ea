// What an instance's own dlopen and dlsym do.
#include <dlfcn.h>

#include <algorithm>
#include <cerrno>

#include "interpreter/loader/libc_overrides/replacements.h"
#include "interpreter/loader/linking/namespace.h"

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

void* Namespace::Dlopen(const char* name, int flags, void*, Instance* caller) {
  try {
    void* handle =
        name && *name ? caller->owner.Open(name, flags, caller->search) : ProgramHandle();
    SetDlerror("");
    return handle;
  } catch (const std::exception& error) {
    SetDlerror(error.what());
    return nullptr;
  }
}

void* Namespace::Dlsym(void* handle, const char* name, void*, Instance* caller) {
  return Dlvsym(handle, name, nullptr, caller);
}

void* Namespace::Dlvsym(void* handle, const char* name, const char* version, Instance* caller) {
  Namespace& self = caller->owner;
  const std::lock_guard lock(self.mutex_);
  void* address = self.Find(handle, name, version, *caller);
  if (!address) {
    const Instance* place =
        handle == RTLD_DEFAULT || handle == RTLD_NEXT ? caller : self.InstanceOf(handle);
    const char* path = place ? place->found.path.c_str() : static_cast<link_map*>(handle)->l_name;
    SetDlerror(std::string(*path ? path : program_invocation_name) + ": undefined symbol: " + name +
               (version ? std::string(", version ") + version : ""));
    return nullptr;
  }
  SetDlerror("");
  // What ctypes finds by name must behave as what a library imports.
  const Thunk thunk = ThunkFor(name);
  const auto replacement = ProcessReplacements().find(name);
  const bool is_replaced = thunk != Thunk::kNone || replacement != ProcessReplacements().end();
  if (!is_replaced || self.IsPrivate(address)) return address;
  return thunk != Thunk::kNone ? caller->ThunkAt(thunk) : replacement->second;
}

}  // namespace torch_deploy::loader
