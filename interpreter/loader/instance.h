#pragma once

#include <link.h>

#include <optional>
#include <string>
#include <vector>

#include "interpreter/loader/library.h"
#include "interpreter/loader/load_history.h"
#include "interpreter/loader/search.h"
#include "interpreter/loader/shadow.h"

namespace torch_deploy::loader {

class Namespace;

// One namespace's copy of a private library: its own data, and everybody's code.
struct Instance {
  // `parent` is the search path of the library that asked for it. Use under LoaderMutex().
  Instance(Namespace& owner, FoundLibrary found, const SearchPath& parent);

  // Takes the steps that ld.so left out, up to the constructors. `map` must be set, and
  // `precedent` if the plan is to replay one.
  void Finish(const Precedent* precedent, const Extents& instances);
  void Construct() const;
  bool Contains(const void* address) const;
  const ElfFile& elf() const { return found.library->elf(); }

  Namespace& owner;
  FoundLibrary found;
  SearchPath search;
  // The name that ld.so knows it by.
  std::string loaded_name;
  link_map* map = nullptr;
  ShadowPlan plan;
  // Only while it is being loaded.
  std::optional<Shadow> shadow;
};

}  // namespace torch_deploy::loader
