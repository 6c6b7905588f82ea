#pragma once

#include <sys/types.h>

#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "interpreter/loader/elf/descriptor.h"
#include "interpreter/loader/elf/elf_file.h"
#include "interpreter/loader/linking/rebinding.h"

namespace torch_deploy::loader {

// Guards what the loader keeps for the whole process, and its calls into ld.so. fork() takes it
// too, so that a child never finds a load half done. No private constructor runs under it.
std::recursive_mutex& LoaderMutex();

// One library file, parsed once for the process and kept for good. Use under LoaderMutex(),
// except for elf() and unique_symbols().
class Library {
 public:
  // Both throw a LoadError that names `path`.
  static Library& FromFile(const std::string& path);
  static Library& FromMemory(const std::string& path, std::string_view bytes);

  const ElfFile& elf() const { return elf_; }
  bool is_in_memory() const { return inode_ == 0; }
  // The STB_GNU_UNIQUE symbols that each namespace must have once.
  const std::vector<const Elf64_Sym*>& unique_symbols() const { return unique_symbols_; }
  // Whether it has a Py* symbol, or is libc10, which holds torch's one Python interpreter.
  bool belongs_to_one_python() const { return belongs_to_one_python_; }
  // A file with the library's bytes, for instances to map.
  Descriptor OpenForMapping();
  // Of that file, for a library in memory.
  std::string PathOfCopy() const { return Descriptor::Folder() + std::to_string(copy_.number()); }

  // Found with the first instance, and the same for the others.
  std::optional<std::vector<Rebinding>> rebindings;

 private:
  Library(std::string path, std::string_view bytes, dev_t device, ino_t inode);

  std::string path_;
  ElfFile elf_;
  dev_t device_;
  ino_t inode_;
  Descriptor copy_;
  std::vector<const Elf64_Sym*> unique_symbols_;
  bool belongs_to_one_python_ = false;
};

// A library as some search found it. $ORIGIN is the folder of `path`, links not followed.
struct FoundLibrary {
  std::string path;
  Library* library;
};

}  // namespace torch_deploy::loader
