#include "interpreter/loader/linking/library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <filesystem>
#include <map>
#include <tuple>

#include "interpreter/loader/elf/load_error.h"
#include "interpreter/loader/elf/pages.h"

namespace torch_deploy::loader {
namespace {

bool IsPythonSymbol(std::string_view name) {
  return name.substr(0, 2) == "Py" || name.substr(0, 3) == "_Py";
}

// These stay unique in the process, as the C++ runtime is shared.
bool IsStandardLibrarySymbol(const char* name) {
  static void* const libstdcxx = dlopen("libstdc++.so.6", RTLD_LAZY);
  return libstdcxx && dlsym(libstdcxx, name);
}

// Most of a payload, and of no use to ld.so or a debugger. Empty, at the end, if there are none.
std::string_view PackedFilesOf(const ElfFile& elf) {
  try {
    if (const auto section = elf.Section(".torch_deploy_files")) return *section;
  } catch (const LoadError&) {  // A library loads without its section headers.
  }
  return elf.bytes().substr(elf.bytes().size());
}

}  // namespace

std::recursive_mutex& LoaderMutex() {
  static std::recursive_mutex* const mutex = [] {
    // The child's thread has another id, so it cannot unlock what its parent locked.
    pthread_atfork([] { LoaderMutex().lock(); }, [] { LoaderMutex().unlock(); },
                   [] { new (&LoaderMutex()) std::recursive_mutex; });
    return new std::recursive_mutex;
  }();
  return *mutex;
}

Library::Library(std::string path, std::string_view bytes, dev_t device, ino_t inode)
    : path_(std::move(path)), elf_(bytes), device_(device), inode_(inode) {
  belongs_to_one_python_ = elf_.StringTag(DT_SONAME) == std::string_view("libc10.so");
  for (const Elf64_Sym& symbol : elf_.symbols()) {
    const char* name = elf_.String(symbol.st_name);
    belongs_to_one_python_ |= IsPythonSymbol(name);
    if (ELF64_ST_BIND(symbol.st_info) == STB_GNU_UNIQUE && !IsStandardLibrarySymbol(name)) {
      unique_symbols_.push_back(&symbol);
    }
  }
}

Library& Library::FromFile(const std::string& path) try {
  // The mapping keeps the inode alive, so its number is never used again.
  static auto& known = *new std::map<std::tuple<dev_t, ino_t, off_t>, Library*>;
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status;
  CheckSystemCall(file.number() >= 0 && fstat(file.number(), &status) == 0,
                  "cannot open shared object file");
  Library*& library = known[{status.st_dev, status.st_ino, status.st_size}];
  if (library) return *library;
  if (!S_ISREG(status.st_mode) || status.st_size == 0) {
    throw LoadError("the file is not an ELF library");
  }
  const size_t size = status.st_size;
  void* bytes = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  CheckSystemCall(bytes != MAP_FAILED, "cannot map the file");
  try {
    library = new Library(path, {static_cast<char*>(bytes), size}, status.st_dev, status.st_ino);
  } catch (...) {
    munmap(bytes, size);
    throw;
  }
  return *library;
} catch (const LoadError& error) {
  throw LoadError(path + ": " + error.what());
}

Library& Library::FromMemory(const std::string& path, std::string_view bytes) try {
  static auto& known = *new std::map<const char*, Library*>;
  Library*& library = known[bytes.data()];
  if (!library) library = new Library(path, bytes, 0, 0);
  return *library;
} catch (const LoadError& error) {
  throw LoadError(path + ": " + error.what());
}

Descriptor Library::OpenForMapping() {
  if (!is_in_memory()) {
    Descriptor file(open(path_.c_str(), O_RDONLY | O_CLOEXEC));
    struct stat status;
    if (fstat(file.number(), &status) == 0 && status.st_dev == device_ && status.st_ino == inode_) {
      return file;
    }
  }
  // There is no file, or another has taken its place.
  if (copy_.number() < 0) {
    Descriptor copy = Descriptor::InMemory(std::filesystem::path(path_).filename());
    const std::string_view bytes = elf_.bytes(), unread = PackedFilesOf(elf_);
    const size_t end = elf_.OffsetOf(unread.data());
    copy.Write(0, bytes.substr(0, std::max(end, PageUp(elf_.loaded_file_size()))));
    copy.Write(end + unread.size(), bytes.substr(end + unread.size()));
    copy_ = std::move(copy);
  }
  Descriptor file(fcntl(copy_.number(), F_DUPFD_CLOEXEC, 0));
  CheckSystemCall(file.number() >= 0, "cannot open the library's copy");
  return file;
}

}  // namespace torch_deploy::loader
