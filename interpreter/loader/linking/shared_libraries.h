// Which libraries the whole process shares, and how they are loaded. Use under LoaderMutex().
#pragma once

#include <string>
#include <vector>

#include "interpreter/loader/linking/library.h"
#include "interpreter/loader/linking/search.h"

namespace torch_deploy::loader {

bool IsOnBuiltInList(const std::string& name);

class SharingPolicy {
 public:
  // Shell patterns for the file names of libraries to share, beside the built-in ones.
  explicit SharingPolicy(std::vector<std::string> patterns);

  bool IsListed(const std::string& name) const;
  // `search` is that of the library which asks for `found`.
  bool IsShared(const FoundLibrary& found, const SearchPath& search) const;

 private:
  bool NeedsOnePython(const FoundLibrary& found, const SearchPath& search,
                      std::vector<const Library*>& seen) const;

  std::vector<std::string> patterns_;
};

// The shared libraries that wait for OpenTogether(), in the order of lookup. Some do not
// load alone, since they use symbols of others that they do not name, as MKL's do.
using Postponed = std::vector<std::string>;

// Has ld.so load `name` the usual way, but as found from `search`. Throws LoadError. Null if it is
// postponed, or under RTLD_NOLOAD if it is not loaded.
void* OpenShared(const std::string& name, const SearchPath& search, int flags,
                 Postponed& postponed);

// Loads these libraries so that each sees the symbols of all. Throws LoadError.
void OpenTogether(const std::vector<std::string>& names, int flags);

}  // namespace torch_deploy::loader
