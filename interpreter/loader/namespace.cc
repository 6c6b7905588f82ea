#include "interpreter/loader/namespace.h"

#include <dlfcn.h>

#include <algorithm>
#include <iterator>

#include "interpreter/loader/load_error.h"
#include "interpreter/loader/replacements.h"

namespace torch_deploy::loader {
namespace {

void AddOnce(std::vector<std::string>& names, const std::string& name) {
  if (!std::count(names.begin(), names.end(), name)) names.push_back(name);
}

// DEEPBIND keeps a host's own libtorch or libpython from winning a lookup. Sanitizers refuse it.
int IsolationFlags() {
  static const bool is_sanitized =
      dlsym(ProgramHandle(), "__asan_init") || dlsym(ProgramHandle(), "__tsan_init");
  return RTLD_LOCAL | RTLD_NODELETE | (is_sanitized ? 0 : RTLD_DEEPBIND);
}

// ld.so's message, in terms of the real files.
std::string Explain(std::string message, const std::list<Instance>& instances) {
  for (const Instance& instance : instances) {
    for (size_t at = 0; (at = message.find(instance.loaded_name + ":", at)) != message.npos;) {
      message.replace(at, instance.loaded_name.size(), instance.found.path);
    }
  }
  if (message.find("static TLS") != message.npos) {
    message +=
        ". Each interpreter has a copy of this library. Name it in PoolOptions::shared_libraries,"
        " or raise glibc.rtld.optional_static_tls in GLIBC_TUNABLES.";
  }
  return message;
}

}  // namespace

Namespace::Namespace(NamespaceOptions options)
    : options_(std::move(options)), policy_(options_.shared_patterns) {}

void* Namespace::Open(const std::string& name, int flags) {
  return Open(name, flags, SearchPath(options_.files));
}

void* Namespace::Open(const std::string& name, int flags, const SearchPath& search) {
  const std::lock_guard lock(mutex_);
  const size_t count_before = instances_.size();
  Fresh fresh;
  Resolved root;
  try {
    {
      const std::lock_guard loader_lock(LoaderMutex());
      root = Resolve(name, flags, search, fresh);
    }
    if (!fresh.empty()) Load(fresh, flags);
  } catch (...) {
    ForgetAllAfter(count_before);
    throw;
  }
  auto* handle = root.instance ? root.instance->map : static_cast<link_map*>(root.shared);
  if (handle && flags & RTLD_GLOBAL && !std::count(globals_.begin(), globals_.end(), handle)) {
    globals_.push_back(handle);
    global_names_.push_back(root.loaded_name);
  }
  for (const Instance* instance : fresh) instance->Construct();
  if (options_.after_load && !(flags & RTLD_NOLOAD)) options_.after_load();
  return handle;
}

Namespace::Resolved Namespace::Resolve(const std::string& name, int flags, const SearchPath& search,
                                       Fresh& fresh) {
  const auto as_private = [](Instance* instance) {
    return Resolved{instance, nullptr, instance->loaded_name};
  };
  if (const auto known = by_name_.find(name); known != by_name_.end()) {
    return as_private(known->second);
  }
  const bool is_listed_name = name.find('/') == name.npos && policy_.IsListed(name);
  if (const auto found = is_listed_name ? std::nullopt : search.Find(name)) {
    if (const auto known = by_library_.find(found->library); known != by_library_.end()) {
      return as_private(known->second);
    }
    if (!policy_.IsShared(*found, search)) {
      if (flags & RTLD_NOLOAD) return {};
      Instance& instance = Plan(*found, search, fresh);
      if (name.find('/') == name.npos) by_name_.try_emplace(name, &instance);
      return as_private(&instance);
    }
  }
  // A shared library loads here and the usual way, so that DEEPBIND does not reach it. With
  // RTLD_GLOBAL it is global to the process too, as the other shared ones may count on that.
  void* handle = flags & RTLD_NOLOAD ? dlopen(name.c_str(), flags)
                                     : OpenShared(name, search, flags | RTLD_NODELETE);
  return {nullptr, handle, handle ? static_cast<link_map*>(handle)->l_name : ""};
}

Instance& Namespace::Plan(const FoundLibrary& found, const SearchPath& parent, Fresh& fresh) {
  Instance& instance = instances_.emplace_back(*this, found, parent);
  by_library_[found.library] = &instance;
  if (const char* soname = instance.elf().StringTag(DT_SONAME); *soname) {
    by_name_.try_emplace(soname, &instance);
  }
  ShadowPlan& plan = instance.plan;
  for (const char* name : instance.elf().Needed()) {
    try {
      plan.renamed[name] = Resolve(name, RTLD_LAZY, instance.search, fresh).loaded_name;
    } catch (const LoadError& error) {
      throw LoadError(std::string(error.what()) + " (needed by " + found.path + ")");
    }
    AddOnce(plan.needed, plan.renamed[name]);
  }
  PlanUniqueSymbols(instance);
  plan.thunk_targets = {reinterpret_cast<void*>(Dlopen), reinterpret_cast<void*>(Dlsym)};
  plan.thunk_context = &instance;
  fresh.push_back(&instance);
  return instance;
}

void Namespace::PlanUniqueSymbols(Instance& instance) {
  for (const Elf64_Sym* symbol : instance.found.library->unique_symbols()) {
    const char* name = instance.elf().String(symbol->st_name);
    const Instance* definer = unique_definers_.try_emplace(name, &instance).first->second;
    if (definer == &instance) {
      instance.plan.defined_here.push_back(symbol);
    } else {
      instance.plan.defined_elsewhere.push_back(symbol);
      AddOnce(instance.plan.needed, definer->loaded_name);
    }
  }
}

// One dlopen for the whole closure: some libraries use symbols of others that they do not name.
void Namespace::Load(const Fresh& fresh, int flags) {
  Instance& root = *fresh.back();
  std::vector<std::string> scope = global_names_;
  for (const std::string& name : root.plan.needed) AddOnce(scope, name);
  root.plan.needed = std::move(scope);
  const std::string description = Describe(fresh);

  // The first to make this load keeps the lock until it has made its record, for which the others
  // do better to wait.
  std::unique_lock loader_lock(LoaderMutex());
  LoadHistory& history = history_->next[description];
  const bool is_replayed = history.precedents.has_value();
  if (is_replayed) loader_lock.unlock();
  for (Instance* instance : fresh) {
    instance->plan.is_replayed = is_replayed;
    instance->shadow->Write(instance->plan);
  }
  if (is_replayed) loader_lock.lock();
  Link(fresh, flags);
  const Extents extents = InstanceExtents();
  // Code that runs while ld.so relocates may use any of the libraries.
  const auto runs_code = [](Instance* each) { return each->elf().runs_code_to_relocate(); };
  if (!is_replayed && std::none_of(fresh.begin(), fresh.end(), runs_code)) {
    std::vector<Precedent> made;
    for (Instance* each : fresh) {
      made.push_back({{each->elf(), each->map->l_addr, extents}, each->shadow->ShareSymbols()});
    }
    history.precedents = std::move(made);
  }
  const Precedent* const precedents = history.precedents ? history.precedents->data() : nullptr;
  loader_lock.unlock();

  for (size_t index = 0; index < fresh.size(); ++index) {
    fresh[index]->Finish(precedents ? &precedents[index] : nullptr, extents);
  }
  history_ = &history;
}

// ld.so's part of a load.
void Namespace::Link(const Fresh& fresh, int flags) {
  Instance& root = *fresh.back();
  const bool binds_now = flags & RTLD_NOW && !root.found.library->has_all_symbols;
  const int binding = binds_now ? RTLD_NOW : RTLD_LAZY;
  root.map = static_cast<link_map*>(dlopen(root.loaded_name.c_str(), binding | IsolationFlags()));
  if (!root.map) throw LoadError(Explain(dlerror(), instances_));
  root.found.library->has_all_symbols |= binds_now;
  for (Instance* instance : fresh) {
    if (instance == &root) continue;
    instance->map =
        static_cast<link_map*>(dlopen(instance->loaded_name.c_str(), RTLD_LAZY | RTLD_NOLOAD));
  }
  for (Instance* instance : fresh) {
    auto& rebindings = instance->found.library->rebindings;
    if (rebindings) continue;
    rebindings = FindRebindings(instance->elf(), root.map, ProcessReplacements(),
                                [this](const void* address) { return IsPrivate(address); });
  }
}

// The libraries of a load and what each needs, in words that are the same for every namespace.
std::string Namespace::Describe(const Fresh& fresh) const {
  const auto identity = [](const Instance& instance) {
    return std::to_string(reinterpret_cast<uintptr_t>(instance.found.library));
  };
  std::string description;
  for (const Instance* instance : fresh) {
    description += identity(*instance) + '\0';
    for (const std::string& name : instance->plan.needed) {
      const auto needed = std::find_if(instances_.begin(), instances_.end(),
                                       [&](auto& each) { return each.loaded_name == name; });
      description += (needed == instances_.end() ? name : identity(*needed)) + '\0';
    }
    description += '\0';
  }
  return description;
}

Extents Namespace::InstanceExtents() const {
  Extents extents;
  for (const Instance& instance : instances_) {
    extents.push_back({instance.map->l_addr, instance.elf().memory_size()});
  }
  return extents;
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
    forget(unique_definers_);
    instances_.pop_back();
  }
}

bool Namespace::IsPrivate(const void* address) const {
  return std::any_of(instances_.begin(), instances_.end(),
                     [&](const Instance& instance) { return instance.Contains(address); });
}

// This namespace's definition comes first, then the program's, then a shared library's.
void* Namespace::FindGlobal(const char* name, const Instance* caller) const {
  std::vector<link_map*> scopes = globals_;
  if (caller) scopes.push_back(caller->map);
  void* shared = nullptr;
  for (link_map* scope : scopes) {
    void* address = dlsym(scope, name);
    if (address && IsPrivate(address)) return address;
    if (!shared) shared = address;
  }
  void* from_program = dlsym(ProgramHandle(), name);
  return from_program ? from_program : shared;
}

void* Namespace::Dlopen(const char* name, int flags, Instance* caller) {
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

void* Namespace::Dlsym(void* handle, const char* name, Instance* caller) {
  if (handle != RTLD_DEFAULT && handle != RTLD_NEXT && handle != ProgramHandle()) {
    SetDlerror("");
    return dlsym(handle, name);
  }
  const std::lock_guard lock(caller->owner.mutex_);
  void* address = nullptr;
  if (handle == RTLD_NEXT) {
    for (const std::string& needed : caller->plan.needed) {
      if (!address) address = dlsym(dlopen(needed.c_str(), RTLD_LAZY | RTLD_NOLOAD), name);
    }
  } else {
    address = caller->owner.FindGlobal(name, handle == RTLD_DEFAULT ? caller : nullptr);
  }
  SetDlerror(address ? "" : caller->found.path + ": undefined symbol: " + name);
  return address;
}

}  // namespace torch_deploy::loader
