#include "interpreter/loader/namespace.h"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <iterator>

#include "interpreter/loader/load_error.h"

namespace torch_deploy::loader {

Namespace::Namespace(NamespaceOptions options)
    : options_(std::move(options)), policy_(options_.shared_patterns) {
  // As ld.so's does, the lock starts afresh in a child, which lacks the thread that held it.
  const std::lock_guard lock(LoaderMutex());
  static auto& mutexes = *new std::vector<std::recursive_mutex*>;
  if (mutexes.empty()) {
    pthread_atfork(nullptr, nullptr, [] {
      for (std::recursive_mutex* mutex : mutexes) new (mutex) std::recursive_mutex;
    });
  }
  mutexes.push_back(&mutex_);
}

void* Namespace::Open(const std::string& name, int flags) {
  return Open(name, flags, SearchPath(options_.files));
}

void* Namespace::Open(const std::string& name, int flags, const SearchPath& search) {
  const std::lock_guard lock(mutex_);
  const size_t count_before = instances_.size();
  Fresh fresh;
  Group group;
  try {
    {
      const std::lock_guard loader_lock(LoaderMutex());
      const Member root = Resolve(name, flags, search, search.ForOpened(), fresh);
      if (root == Member{}) return nullptr;
      for (size_t index = 0; index < fresh.size(); ++index) {
        ResolveDependencies(*fresh[index], fresh);
      }
      group = GroupOf(root);
    }
    if (!fresh.empty()) Load(group, fresh, flags);
  } catch (...) {
    ForgetAllAfter(count_before);
    throw;
  }
  for (const Member& member : group) {
    if (member.instance) Extend(member.instance->roots, {group[0]});
    if (flags & RTLD_GLOBAL && (member.instance || member == group[0])) Extend(globals_, {member});
  }
  for (Instance* instance : ConstructionOrder(group)) instance->Construct();
  if (options_.after_load && !(flags & RTLD_NOLOAD)) options_.after_load();
  return group[0].handle();
}

void Namespace::SupplyGlobals(void* handle) {
  const std::lock_guard lock(mutex_);
  Extend(InstanceOf(handle)->dependencies, globals_);
}

Member Namespace::Resolve(const std::string& name, int flags, const SearchPath& search,
                          const SearchPath& parent, Fresh& fresh) {
  if (const auto known = by_name_.find(name); known != by_name_.end()) return {known->second};
  const bool is_bare = name.find('/') == name.npos;
  const auto named = [&](Instance* instance) {
    if (is_bare) by_name_.try_emplace(name, instance);
    return Member{instance};
  };
  if (const auto found = is_bare && policy_.IsListed(name) ? std::nullopt : search.Find(name)) {
    if (const auto known = by_library_.find(found->library); known != by_library_.end()) {
      return named(known->second);
    }
    if (!policy_.IsShared(*found, search)) {
      if (flags & RTLD_NOLOAD) return {};
      Instance* instance = fresh.emplace_back(&instances_.emplace_back(*this, *found, parent));
      by_library_[found->library] = instance;
      if (const char* soname = instance->elf().StringTag(DT_SONAME); *soname) {
        by_name_.try_emplace(soname, instance);
      }
      return named(instance);
    }
  }
  // A shared library loads here and the usual way, so that DEEPBIND does not reach it. With
  // RTLD_GLOBAL it is global to the process too, as the other shared ones may count on that.
  void* handle = OpenShared(name, search, flags | RTLD_NODELETE);
  return {nullptr, static_cast<link_map*>(handle)};
}

void Namespace::ResolveDependencies(Instance& instance, Fresh& fresh) {
  for (const char* name : instance.elf().Needed()) {
    try {
      const Member needed = Resolve(name, RTLD_LAZY, instance.search, instance.search, fresh);
      instance.plan.renamed[name] = needed.loaded_name();
      Extend(instance.dependencies, {needed});
    } catch (const LoadError& error) {
      throw LoadError(std::string(error.what()) + " (needed by " + instance.found.path + ")");
    }
  }
  for (const Elf64_Verneed* need : instance.elf().version_needs()) {
    const char* name = instance.elf().String(need->vn_file);
    // ld.so would abort.
    if (!instance.plan.renamed.count(name) && !dlopen(name, RTLD_LAZY | RTLD_NOLOAD)) {
      throw LoadError(instance.found.path + ": the library has symbol versions of " + name +
                      ", which it does not list as needed");
    }
  }
}

void Namespace::ForgetAllAfter(size_t count) {
  while (instances_.size() > count) {
    const auto forget = [&](auto& index) {
      for (auto entry = index.begin(); entry != index.end();) {
        entry = entry->second == &instances_.back() ? index.erase(entry) : std::next(entry);
      }
    };
    forget(by_library_);
    forget(by_name_);
    forget(by_handle_);
    forget(unique_definers_);
    instances_.pop_back();
  }
}

bool Namespace::IsPrivate(const void* address) const {
  return std::any_of(instances_.begin(), instances_.end(),
                     [&](const Instance& instance) { return instance.Contains(address); });
}

}  // namespace torch_deploy::loader
