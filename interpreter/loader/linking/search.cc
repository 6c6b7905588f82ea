#include "interpreter/loader/linking/search.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "interpreter/loader/elf/load_error.h"
#include "interpreter/loader/linking/system_cache.h"

namespace torch_deploy::loader {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDefaultFolders[] = {
    kMultiarchFolders[0], kMultiarchFolders[1], "/lib64", "/usr/lib64", "/lib", "/usr/lib"};

std::string ExpandOrigin(std::string text, const std::string& origin) {
  for (std::string_view token : {"${ORIGIN}", "$ORIGIN"}) {
    for (size_t at = 0; (at = text.find(token, at)) != text.npos; at += origin.size()) {
      text.replace(at, token.size(), origin);
    }
  }
  return text;
}

// Absolute, and without "/./", which would match the name that ld.so has for some instance.
std::string Plain(const fs::path& path) {
  fs::path plain;
  for (const fs::path& part : fs::absolute(path)) {
    if (part != ".") plain /= part;
  }
  return plain;
}

std::vector<std::string> SplitFolders(const std::string& list, const std::string& origin) {
  std::vector<std::string> folders;
  std::istringstream stream(list.empty() ? "" : list + ":");
  for (std::string folder; std::getline(stream, folder, ':');) {
    folders.push_back(folder.empty() ? "." : ExpandOrigin(folder, origin));
  }
  return folders;
}

// ld.so reads the variable once, so a later change does not count here either.
const std::vector<std::string>& EnvironmentFolders() {
  static const auto* const folders = [] {
    const char* variable = secure_getenv("LD_LIBRARY_PATH");
    std::string list = variable ? variable : "";
    std::replace(list.begin(), list.end(), ';', ':');
    std::error_code ignored;
    return new auto(SplitFolders(list, fs::read_symlink("/proc/self/exe", ignored).parent_path()));
  }();
  return *folders;
}

bool IsForAnotherProcessor(const std::string& path) {
  Elf64_Ehdr header{};
  std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(&header), sizeof header);
  return loader::IsForAnotherProcessor(header);
}

std::optional<std::string> PathOfLoaded(const std::string& name) {
  const auto* map = static_cast<link_map*>(dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD));
  if (!map) return std::nullopt;
  return map->l_name;
}

// Directly in `folder`, which ends with a slash.
bool HasFileIn(const MemoryFiles& files, const std::string& folder) {
  for (auto file = files.lower_bound(folder);
       file != files.end() && file->first.rfind(folder, 0) == 0; ++file) {
    if (file->first.find('/', folder.size()) == std::string::npos) return true;
  }
  return false;
}

}  // namespace

SearchPath::SearchPath(const FoundLibrary& found, const SearchPath& parent)
    : files_(parent.files_), origin_(fs::path(found.path).parent_path()) {
  const ElfFile& elf = found.library->elf();
  runpath_ = SplitFolders(elf.StringTag(DT_RUNPATH), origin_);
  if (runpath_.empty()) rpath_ = SplitFolders(elf.StringTag(DT_RPATH), origin_);
  program_rpath_ = parent.program_rpath_.value_or(rpath_);
  rpath_.insert(rpath_.end(), parent.rpath_.begin(), parent.rpath_.end());
}

SearchPath SearchPath::ForOpened() const {
  SearchPath copy = *this;
  copy.rpath_.clear();
  return copy;
}

SearchPath SearchPath::OnDisk() const {
  static const auto& none = *new MemoryFiles;
  SearchPath copy = *this;
  copy.files_ = &none;
  return copy;
}

std::vector<std::string> SearchPath::Candidates(const std::string& name) const {
  std::vector<std::string> paths;
  const auto add = [&](const auto& folders) {
    for (const auto& folder : folders) paths.push_back(Plain(fs::path(folder) / name));
  };
  if (runpath_.empty()) {
    add(rpath_);
    if (program_rpath_) add(*program_rpath_);
  }
  add(EnvironmentFolders());
  add(runpath_);
  if (auto cached = FindInSystemCache(name)) paths.push_back(*cached);
  add(kDefaultFolders);
  return paths;
}

std::optional<FoundLibrary> SearchPath::InMemory(const std::string& path) const {
  const auto file = files_->find(fs::path(path).lexically_normal());
  if (file == files_->end()) return std::nullopt;
  return FoundLibrary{file->first, &Library::FromMemory(file->first, file->second)};
}

std::optional<FoundLibrary> SearchPath::Find(const std::string& name) const {
  if (name.find('/') != name.npos) {
    const std::string path = Plain(ExpandOrigin(name, origin_));
    if (auto found = InMemory(path)) return found;
    return FoundLibrary{path, &Library::FromFile(path)};
  }
  // Libraries in memory were packed together, and need each other whatever their RPATH says.
  if (HasFileIn(*files_, origin_ + "/")) {
    for (const auto& file : *files_) {
      if (fs::path(file.first).filename() == name) return InMemory(file.first);
    }
  }
  std::exception_ptr first_error;
  for (const std::string& path : Candidates(name)) {
    if (access(path.c_str(), R_OK) != 0) continue;
    try {
      return FoundLibrary{path, &Library::FromFile(path)};
    } catch (const LoadError&) {
      if (!IsForAnotherProcessor(path)) throw;  // A later folder may have it for this one.
      if (!first_error) first_error = std::current_exception();
    }
  }
  if (first_error) std::rethrow_exception(first_error);
  if (auto path = PathOfLoaded(name)) return FoundLibrary{*path, &Library::FromFile(*path)};
  return std::nullopt;
}

bool IsSystemLibrary(const std::string& path) {
  const fs::path file = fs::path(path).lexically_normal();
  return FindInSystemCache(file.filename()) == file.string() ||
         std::any_of(std::begin(kDefaultFolders), std::end(kDefaultFolders),
                     [&](const char* folder) { return file.parent_path() == folder; });
}

}  // namespace torch_deploy::loader
