#pragma once

#include <list>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "interpreter/loader/instance.h"
#include "interpreter/loader/search.h"
#include "interpreter/loader/shared_libraries.h"

namespace torch_deploy::loader {

struct NamespaceOptions {
  MemoryFiles files;
  // See SharingPolicy.
  std::vector<std::string> shared_patterns;
  // Called when shared libraries may have been loaded, and so have registered exit handlers.
  void (*after_load)() = nullptr;
};

// A set of private library instances. What they load with dlopen joins the same set, and they see
// no other namespace's symbols. Nothing is ever unloaded, so never destroy one that was used.
class Namespace {
 public:
  explicit Namespace(NamespaceOptions options);

  // As dlopen, and the handle works with dlsym. Throws LoadError.
  void* Open(const std::string& name, int flags);

 private:
  // What a name leads to: an instance, or else the handle of a shared library.
  struct Resolved {
    Instance* instance;
    void* shared;
    // A name that ld.so knows it by.
    std::string loaded_name;
  };
  using Fresh = std::vector<Instance*>;  // what each needs comes before it

  // These take the place of dlopen and dlsym in every instance.
  static void* Dlopen(const char* name, int flags, Instance* caller);
  static void* Dlsym(void* handle, const char* name, Instance* caller);

  void* Open(const std::string& name, int flags, const SearchPath& search);
  Resolved Resolve(const std::string& name, int flags, const SearchPath& search, Fresh& fresh);
  Instance& Plan(const FoundLibrary& found, const SearchPath& parent, Fresh& fresh);
  void PlanUniqueSymbols(Instance& instance);
  void Load(const Fresh& fresh, int flags);
  void Link(const Fresh& fresh, int flags);
  std::string Describe(const Fresh& fresh) const;
  Extents InstanceExtents() const;
  void ForgetAllAfter(size_t count);
  void* FindGlobal(const char* name, const Instance* caller) const;
  bool IsPrivate(const void* address) const;

  const NamespaceOptions options_;
  const SharingPolicy policy_;
  // Held while constructors run, which may call dlopen. Taken before LoaderMutex().
  std::recursive_mutex mutex_;
  std::list<Instance> instances_;
  std::map<const Library*, Instance*> by_library_;
  std::map<std::string, Instance*> by_name_;
  std::unordered_map<std::string_view, Instance*> unique_definers_;
  // Those opened with RTLD_GLOBAL, which is global to this namespace alone.
  std::vector<link_map*> globals_;
  std::vector<std::string> global_names_;
  LoadHistory* history_ = &LoadHistory::Empty();
};

}  // namespace torch_deploy::loader
