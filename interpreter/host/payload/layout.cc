#include "interpreter/host/payload/layout.h"

#include <dlfcn.h>
#include <sys/auxv.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <sstream>

#include "interpreter/host/payload/registry.h"
#include "torch_deploy/error.h"

namespace torch_deploy::internal {
namespace {

namespace fs = std::filesystem;

constexpr const char* kKeepRunfiles =
    "It should hold this program's Python packages. Keep the program's .runfiles folder beside it,"
    " or name a site-packages folder in TORCH_DEPLOY_PACKAGES.";

bool Exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

fs::path Absolute(const fs::path& path) {
  std::error_code ignored;
  return fs::absolute(path, ignored);
}

// The program as it was started, as it really is, and the library that holds this code.
std::vector<fs::path> OwnFiles() {
  std::error_code ignored;
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&OwnFiles), &library);
  return {Absolute(reinterpret_cast<const char*>(getauxval(AT_EXECFN))),
          fs::read_symlink("/proc/self/exe", ignored), Absolute(library.dli_fname)};
}

// Before the program can change its working directory.
__attribute__((constructor(101))) void RememberOwnFiles();
const std::vector<fs::path>& OwnFilesAtStart() {
  static const auto& files = *new auto(OwnFiles());
  return files;
}
void RememberOwnFiles() { OwnFilesAtStart(); }

// The runfiles that have `marker`, or else where they should have been.
fs::path FindRunfiles(const std::string& marker) {
  const std::vector<fs::path>& files = OwnFilesAtStart();
  std::vector<fs::path> candidates = {files[0].string() + ".runfiles"};
  for (const char* variable : {"RUNFILES_DIR", "TEST_SRCDIR"}) {
    if (const char* folder = getenv(variable)) candidates.push_back(Absolute(folder));
  }
  for (const fs::path& file : files) {
    candidates.push_back(file.string() + ".runfiles");
    for (fs::path folder = file; folder.has_relative_path(); folder = folder.parent_path()) {
      if (folder.extension() == ".runfiles") candidates.push_back(folder);
    }
  }
  const auto found = std::find_if(candidates.begin(), candidates.end(),
                                  [&](const fs::path& root) { return Exists(root / marker); });
  return (found == candidates.end() ? candidates[0] : *found).lexically_normal();
}

std::vector<std::string> ChosenPackages(const PoolOptions& options) {
  std::vector<std::string> folders = options.packages;
  const char* variable = getenv("TORCH_DEPLOY_PACKAGES");
  std::istringstream list(folders.empty() && variable ? variable : "");
  for (std::string folder; std::getline(list, folder, ':');) {
    if (!folder.empty()) folders.push_back(folder);
  }
  return folders;
}

fs::path Existing(const fs::path& path, const char* advice) {
  if (!Exists(path)) throw Error(Error::Kind::kSetup, path.string() + " does not exist. " + advice);
  return Absolute(path);
}

void RemoveRepeats(std::vector<std::string>& paths) {
  std::set<std::string> seen;
  const auto is_repeat = [&](const std::string& path) { return !seen.insert(path).second; };
  paths.erase(std::remove_if(paths.begin(), paths.end(), is_repeat), paths.end());
}

// The one that gives a child process this variant's torch, and the program's py_deps.
std::string Launcher(const Manifest& variant, const Manifest& program) {
  for (const std::string& launcher :
       {program.First("launcher for " + variant.First("site")), program.First("launcher")}) {
    if (!launcher.empty()) return launcher;
  }
  return variant.First("launcher");
}

}  // namespace

Layout::Layout(const PoolOptions& options, std::vector<std::string> python_flags)
    : payload(&Payload::Find(options.variant)),
      flags(std::move(python_flags)),
      shared_libraries(options.shared_libraries) {
  const Manifest& variant = payload->manifest();
  const Manifest program(Registry::Get().program_manifest);
  const std::string launcher = Launcher(variant, program);
  // An absolute path in a manifest replaces this root.
  const fs::path runfiles = FindRunfiles(launcher);
  // A Python host that came as a wheel has no runfiles, and lends its own installation.
  const bool is_installed = !program.First("host python").empty() && !Exists(runfiles / launcher);
  prefix = is_installed ? program.First("host prefix") : variant.First("prefix");
  prefix = (runfiles / prefix).lexically_normal();
  executable = runfiles / (is_installed ? program.First("host python") : launcher);
  host_paths = program.All("host path");

  for (const std::string& folder : options.python_paths) {
    folders.push_back(Existing(folder, "Correct the pool's python_paths."));
  }
  for (const std::string& folder : variant.All("frozen")) folders.push_back(prefix + "/" + folder);
  if (!is_installed) {
    for (const Manifest* manifest : {&program, &variant}) {
      for (const std::string& folder : manifest->All("import"))
        folders.push_back(runfiles / folder);
    }
  }
  RemoveRepeats(folders);

  for (const std::string& folder : ChosenPackages(options)) {
    sites.push_back(Existing(folder, "Correct the pool's packages, or TORCH_DEPLOY_PACKAGES."));
  }
  if (sites.empty()) {
    // The variant's torch comes first, whichever the program's py_deps were built with.
    for (const Manifest* manifest : {&variant, &program}) {
      for (const std::string& site : manifest->All("site")) {
        sites.push_back(Existing(runfiles / site, kKeepRunfiles));
      }
    }
  }
  RemoveRepeats(sites);
}

}  // namespace torch_deploy::internal
