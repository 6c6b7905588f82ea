#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "interpreter/loader/linking/library.h"

namespace torch_deploy::loader {

// Libraries that live in memory, by the absolute path that they answer to. They hide the files
// of these paths, if there are any.
using MemoryFiles = std::map<std::string, std::string_view>;

// Where one library looks for others, in the order of ld.so. Use under LoaderMutex().
class SearchPath {
 public:
  // That of a program with no RPATH. `files` must outlive it.
  explicit SearchPath(const MemoryFiles& files) : files_(&files) {}
  // That of `found`, which a library with the search path `parent` asked for.
  SearchPath(const FoundLibrary& found, const SearchPath& parent);

  // The parent for a library that this one opens with dlopen, which inherits no RPATH from it.
  SearchPath ForOpened() const;
  // The same without the files in memory, which ld.so cannot load by itself.
  SearchPath OnDisk() const;

  // Throws LoadError if `name` is a path with no library, leads to a broken one first, or only to
  // those for other processors.
  std::optional<FoundLibrary> Find(const std::string& name) const;

 private:
  std::vector<std::string> Candidates(const std::string& name) const;
  std::optional<FoundLibrary> InMemory(const std::string& path) const;

  const MemoryFiles* files_;
  std::string origin_;
  std::vector<std::string> rpath_;  // with those inherited
  std::vector<std::string> runpath_;
  // That of the library which the host opened. As a program's does, it counts for all the others.
  std::optional<std::vector<std::string>> program_rpath_;
};

// Whether `path` is in one of ld.so's default folders, or listed in its cache.
bool IsSystemLibrary(const std::string& path);

}  // namespace torch_deploy::loader
