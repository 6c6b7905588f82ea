// The ELF parser, and what the loader looks up in its result.
#include <cstdlib>
#include <cstring>
#include <string>

#include "interpreter/loader/elf/elf_file.h"
#include "interpreter/loader/elf/load_error.h"
#include "interpreter/loader/linking/rebinding.h"

using namespace torch_deploy::loader;

namespace {

void Use(const ElfFile& elf) {
  // Copies, so that AddressSanitizer checks every byte that the parser hands out.
  std::string copy;
  for (const std::string_view table : elf.linker_tables()) copy = table;
  for (const char* name : elf.Needed()) copy = name;
  for (const int tag : {DT_SONAME, DT_RPATH, DT_RUNPATH}) copy = elf.StringTag(tag);
  for (const Elf64_Sym& symbol : elf.symbols()) copy = elf.String(symbol.st_name);
  for (const char* name : {"table", "indirect", "", "absent"}) {
    if (const Elf64_Sym* symbol = elf.Definition(name)) copy = elf.String(symbol->st_name);
  }
  for (const Elf64_Verneed* need : elf.version_needs()) copy = elf.String(need->vn_file);
  if (elf.loaded_file_size() > elf.bytes().size()) std::abort();
  const auto is_private = [](const void*) { return false; };
  for (const Rebinding& each : FindRebindings(elf, ProgramHandle(), {}, is_private)) {
    if (each.address + sizeof each.value > elf.memory_size()) std::abort();
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) try {
  const ElfFile elf({data, size});
  try {
    Use(elf);
  } catch (const LoadError&) {  // What the parser has accepted must be usable.
    std::abort();
  }
  const std::string section(elf.Section(".text").value_or(""));
  return 0;
} catch (const LoadError&) {
  return 0;
}
