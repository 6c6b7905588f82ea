#include "interpreter/loader/linking/namespace.h"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <cstring>
#include <iterator>
#include <utility>

#include "interpreter/loader/elf/load_error.h"

namespace torch_deploy::loader {
namespace {

LoadError NeededBy(const Instance& instance, const LoadError& error) {
  return LoadError(std::string(error.what()) + " (needed by " + instance.found.path + ")");
}

// While it lives, this thread works for `state`.
class WorkingFor {
 public:
  explicit WorkingFor(ProcessState& state)
      : before_(std::exchange(ProcessState::OfThisThread(), &state)) {}
  WorkingFor(const WorkingFor&) = delete;
  ~WorkingFor() { ProcessState::OfThisThread() = before_; }

 private:
  ProcessState* const before_;
};

}  // namespace

Namespace::Namespace(NamespaceOptions options)
    : options_(std::move(options)),
      policy_(options_.shared_patterns),
      state_(options_.state ? *options_.state : *new ProcessState),
      holdings_(state_) {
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
  const WorkingFor scope(state_);
  const size_t count_before = instances_.size();
  Fresh fresh;
  Group group;
  try {
    group = ResolveGroup(name, flags, search, fresh);
    if (group.empty()) return nullptr;
    if (!fresh.empty() && is_ending_) throw LoadError(name + ": the interpreter is ending");
    if (!fresh.empty()) Load(group, fresh, flags);
  } catch (const std::exception& error) {
    for (const int code : {EMFILE, ENFILE}) {  // ld.so gives only the text.
      if (strstr(error.what(), strerror(code))) state_.NoteError(code);
    }
    ForgetAllAfter(count_before);
    throw;
  }
  for (const Member& member : group) {
    if (member.instance) Extend(member.instance->roots, {group[0]});
    if (member.shared) shared_.insert(member.shared);
    if (flags & RTLD_GLOBAL && (member.instance || member == group[0])) Extend(globals_, {member});
  }
  for (Instance* instance : fresh) FindGpuFunctions(*instance);
  for (Instance* instance : ConstructionOrder(group)) {
    if (instance->Construct()) constructed_.push_back(instance);
  }
  if (options_.after_load && !(flags & RTLD_NOLOAD)) options_.after_load();
  return group[0].handle();
}

void Namespace::SupplyGlobals(void* handle) {
  const std::lock_guard lock(mutex_);
  Extend(InstanceOf(handle)->dependencies, globals_);
}

Group Namespace::ResolveGroup(const std::string& name, int flags, const SearchPath& search,
                              Fresh& fresh) {
  const std::lock_guard loader_lock(LoaderMutex());
  while (true) {
    Postponed postponed;
    const Member root = Resolve(name, flags, search, search.ForOpened(), fresh, postponed);
    for (size_t index = 0; index < fresh.size(); ++index) {
      ResolveDependencies(*fresh[index], fresh, postponed);
    }
    const Group group = root == Member{} ? Group{} : GroupOf(root);
    if (postponed.empty()) return group;
    for (const Member& member : group) {
      if (member.shared) postponed.push_back(member.loaded_name());
    }
    try {
      // Functions may still come from the instances, which load later.
      OpenTogether(postponed, root.instance ? RTLD_LAZY : flags);
    } catch (const LoadError& error) {
      if (!root.instance) throw;
      throw NeededBy(*root.instance, error);
    }
  }
}

Member Namespace::Resolve(const std::string& name, int flags, const SearchPath& search,
                          const SearchPath& parent, Fresh& fresh, Postponed& postponed) {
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
  void* handle = OpenShared(name, search, flags | RTLD_NODELETE, postponed);
  return {nullptr, static_cast<link_map*>(handle)};
}

void Namespace::ResolveDependencies(Instance& instance, Fresh& fresh, Postponed& postponed) {
  instance.dependencies.clear();
  for (const char* name : instance.elf().Needed()) {
    try {
      // With RTLD_LAZY, a constructor that calls a missing function would end the process.
      const Member needed =
          Resolve(name, RTLD_NOW, instance.search, instance.search, fresh, postponed);
      if (needed == Member{}) continue;
      instance.plan.renamed[name] = needed.loaded_name();
      Extend(instance.dependencies, {needed});
    } catch (const LoadError& error) {
      throw NeededBy(instance, error);
    }
  }
  if (!postponed.empty()) return;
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
