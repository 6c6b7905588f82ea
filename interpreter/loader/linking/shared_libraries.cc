#include "interpreter/loader/linking/shared_libraries.h"

#include <dlfcn.h>
#include <fnmatch.h>

#include <algorithm>
#include <filesystem>

#include "interpreter/loader/elf/load_error.h"
#include "interpreter/loader/libc_overrides/environment.h"
#include "interpreter/loader/linking/room.h"
#include "interpreter/loader/linking/shared_rebinding.h"

namespace torch_deploy::loader {
namespace {

namespace fs = std::filesystem;

// "[.-]" follows a name because auditwheel renames libgomp.so.1 to libgomp-HASH.so.1.
constexpr const char* kBuiltInPatterns[] = {
    // The C library and the compilers' runtimes
    "ld-linux*", "libc.so*", "libm.so*", "libmvec.so*", "libdl.so*", "libpthread.so*", "librt.so*",
    "libutil.so*", "libresolv.so*", "libgcc_s[.-]*", "libstdc++[.-]*", "libc++.so*",
    "libc++abi.so*", "libatomic[.-]*", "libgfortran[.-]*", "libquadmath[.-]*", "lib[atl]san.so*",
    // OpenMP, which takes static TLS, and BLAS
    "libgomp[.-]*", "libomp[.-]*", "libiomp5[.-]*", "libtbb*", "libmkl_*", "libblas[.-]*",
    "libcblas[.-]*", "liblapack[.-]*",
    // What torch computes with on Arm
    "libnvpl_*", "libarm_compute*",
    // CUDA, but for libcudart: every operator takes a lock of its, which cores would fight over
    "libcuda.so*", "libcublas*", "libcudnn*", "libcudss*", "libcufft*", "libcufile*",
    "libcupti[.-]*", "libcurand[.-]*", "libcusolver*", "libcusparse*", "libnccl[.-]*",
    "libnvJitLink[.-]*", "libnvToolsExt[.-]*", "libnvblas[.-]*", "libnvfatbin[.-]*", "libnvidia-*",
    "libnvinfer*", "libnvjpeg[.-]*", "libnvperf_*", "libnvrtc*", "libnvshmem*", "libnvtx*",
    "libnvvm[.-]*", "libcheckpoint.so*", "libpcsamplingutil.so*",
    // ROCm
    "libamdhip64[.-]*", "libamd_comgr[.-]*", "libdrm*", "libhip*", "libhsa*", "libMIOpen[.-]*",
    "librccl[.-]*", "libroc[!k]*"};

auto Matcher(const std::string& name) {
  return [file_name = fs::path(name).filename()](const std::string& pattern) {
    return fnmatch(pattern.c_str(), file_name.c_str(), 0) == 0;
  };
}

bool IsFromWheel(const std::string& path) {
  return path.find("/site-packages/") != path.npos || path.find("/dist-packages/") != path.npos;
}

bool IsBlas(const std::string& path) { return path.find("blas") != path.npos; }

// OpenBLAS sizes its thread pool as it loads. Interpreters would fight over that one pool, and
// exit() and fork() hang while it works.
void* LoadWithOneBlasThread(const std::vector<std::string>& names, int flags) {
  std::optional<TemporaryVariable> one_thread;
  if (std::any_of(names.begin(), names.end(), IsBlas)) {
    one_thread.emplace("OPENBLAS_NUM_THREADS", "1");
  }
  return LoadRebound(names, flags);
}

void* OpenAfterDependencies(const std::string& name, const SearchPath& search, int flags,
                            std::vector<const Library*>& seen, Postponed& postponed) {
  if (void* loaded = dlopen(name.c_str(), flags | RTLD_NOLOAD)) return loaded;
  if (flags & RTLD_NOLOAD) return nullptr;
  const std::optional<FoundLibrary> found = search.Find(name);
  if (!found) {
    if (postponed.empty()) return dlopen(name.c_str(), flags);
    postponed.push_back(name);  // It may be the soname of one that waits.
    return nullptr;
  }
  if (std::count(seen.begin(), seen.end(), found->library)) return nullptr;
  seen.push_back(found->library);
  // ld.so would not know the RPATH that this library inherits. It reports what is still missing.
  const SearchPath own(*found, search);
  const size_t place = postponed.size();
  for (const char* needed : found->library->elf().Needed()) {
    OpenAfterDependencies(needed, own, RTLD_NOW, seen, postponed);
  }
  CheckRoomToLoad(found->path);
  // Once one waits, the later ones do too, because they may need it.
  if (void* head = postponed.empty() ? LoadWithOneBlasThread({found->path}, flags) : nullptr) {
    dlclose(head);
    return dlopen(found->path.c_str(), flags | RTLD_NOLOAD);
  }
  postponed.insert(postponed.begin() + place, found->path);
  return nullptr;
}

}  // namespace

bool IsOnBuiltInList(const std::string& name) {
  return std::any_of(std::begin(kBuiltInPatterns), std::end(kBuiltInPatterns), Matcher(name));
}

SharingPolicy::SharingPolicy(std::vector<std::string> patterns) : patterns_(std::move(patterns)) {}

bool SharingPolicy::IsListed(const std::string& name) const {
  return IsOnBuiltInList(name) || std::any_of(patterns_.begin(), patterns_.end(), Matcher(name));
}

bool SharingPolicy::IsShared(const FoundLibrary& found, const SearchPath& search) const {
  if (found.library->is_in_memory()) return false;
  const bool is_candidate =
      IsListed(found.path) ||
      (!IsFromWheel(found.path) &&
       (IsSystemLibrary(found.path) || dlopen(found.path.c_str(), RTLD_LAZY | RTLD_NOLOAD)));
  std::vector<const Library*> seen;
  return is_candidate && !NeedsOnePython(found, search.OnDisk(), seen);
}

bool SharingPolicy::NeedsOnePython(const FoundLibrary& found, const SearchPath& search,
                                   std::vector<const Library*>& seen) const {
  if (found.library->belongs_to_one_python()) return true;
  if (std::count(seen.begin(), seen.end(), found.library)) return false;
  seen.push_back(found.library);
  const SearchPath own(found, search);
  for (const std::string_view name : found.library->elf().Needed()) {
    // By name too, since a library often counts on torch's being loaded already.
    if (name.substr(0, 6) == "libc10" || name.substr(0, 8) == "libtorch") return true;
    if (IsListed(std::string(name))) continue;
    const auto needed = own.Find(std::string(name));
    if (needed && NeedsOnePython(*needed, own, seen)) return true;
  }
  return false;
}

void* OpenShared(const std::string& name, const SearchPath& search, int flags,
                 Postponed& postponed) {
  std::vector<const Library*> seen;
  const size_t count_before = postponed.size();
  void* handle = OpenAfterDependencies(name, search.OnDisk(), flags, seen, postponed);
  RebindShared(handle);
  if (handle || postponed.size() > count_before) return handle;
  const char* reason = dlerror();
  if (!reason && flags & RTLD_NOLOAD) return nullptr;
  throw LoadError(reason ? reason : name + ": cannot open shared object file");
}

void OpenTogether(const std::vector<std::string>& names, int flags) {
  if (!LoadWithOneBlasThread(names, flags)) throw LoadError(dlerror());
}

}  // namespace torch_deploy::loader
