#include <dlfcn.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <random>

#include "interpreter/loader/elf/load_error.h"
#include "interpreter/loader/linking/namespace.h"
#include "tests/support/errors.h"

using namespace torch_deploy::loader;

namespace {

Namespace& NewNamespace(NamespaceOptions options = {}) {
  return *new Namespace(std::move(options));
}

std::string Path(const std::string& name) {
  return std::filesystem::absolute("tests/runtime/loader/" + name);
}

std::string Read(const std::string& name) {
  std::ifstream file(Path(name), std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::string Write(const std::string& name, const std::string& bytes) {
  const std::string path = std::string(getenv("TEST_TMPDIR")) + "/" + name;
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

template <class Result = int, class... Arguments>
Result Call(void* library, const char* name, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(library, name))(arguments...);
}

std::string OpenError(Namespace& libraries, const std::string& path) {
  try {
    libraries.Open(path, RTLD_NOW);
  } catch (const LoadError& error) {
    return error.what();
  }
  return "it loaded";
}

}  // namespace

TEST(Loader, EachNamespaceHasItsOwnDataAndUniqueSymbols) {
  for (int round = 0; round < 3; ++round) {
    void* user = NewNamespace().Open(Path("libuser.so"), RTLD_NOW);
    EXPECT_EQ(Call(user, "user_first"), 101);
    EXPECT_EQ(Call(user, "base_next"), 102);
    EXPECT_EQ(Call(user, "base_unique"), 1);
    EXPECT_EQ(Call(user, "user_unique"), 2);
    EXPECT_THROW(Call<void>(user, "base_throw"), std::out_of_range);
  }
}

TEST(Loader, AnInstanceOpensAndFindsWithinItsNamespace) {
  NewNamespace().Open(Path("libbase.so"), RTLD_NOW | RTLD_GLOBAL);
  void* user = NewNamespace().Open(Path("libuser.so"), RTLD_NOW);
  void* own = dlsym(user, "base_next");
  EXPECT_EQ(dlsym(Call<void*>(user, "user_open", "libbase.so"), "base_next"), own);
  EXPECT_EQ(Call<void*>(user, "user_find", "base_next"), own);
  EXPECT_EQ(Call<const char*>(user, "user_error"), nullptr);
  EXPECT_EQ(Call<void*>(user, "user_open", "libabsent.so"), nullptr);
  EXPECT_CONTAINS(Call<const char*>(user, "user_error"), "libabsent.so: cannot open");
  EXPECT_EQ(dlsym(RTLD_DEFAULT, "base_next"), nullptr);

  Dl_info info;
  ASSERT_TRUE(dladdr(own, &info));
  EXPECT_TRUE(std::filesystem::equivalent(info.dli_fname, Path("libbase.so")));
}

TEST(Loader, AFailedLoadLeavesNothingAndRtldGlobalMendsIt) {
  Namespace& libraries = NewNamespace();
  EXPECT_EQ(OpenError(libraries, Path("libunderlinked.so")),
            Path("libunderlinked.so") + ": undefined symbol: base_next");
  EXPECT_EQ(libraries.Open(Path("libunderlinked.so"), RTLD_NOW | RTLD_NOLOAD), nullptr);
  libraries.Open(Path("libbase.so"), RTLD_NOW | RTLD_GLOBAL);
  EXPECT_EQ(Call(libraries.Open(Path("libunderlinked.so"), RTLD_NOW), "user_first"), 101);
}

TEST(Loader, ASymbolThatAnotherNamespaceHasIsStillMissing) {
  Namespace& complete = NewNamespace();
  complete.Open(Path("libbase.so"), RTLD_NOW | RTLD_GLOBAL);
  complete.Open(Path("libunderlinked.so"), RTLD_NOW);
  EXPECT_CONTAINS(OpenError(NewNamespace(), Path("libunderlinked.so")), "undefined symbol");
}

TEST(Loader, FunctionsThatAreFoundByNameAreReplacedToo) {
  void* user = NewNamespace().Open(Path("libuser.so"), RTLD_NOW);
  const auto open = Call<decltype(&dlopen)>(user, "user_find", "dlopen");
  EXPECT_EQ(dlsym(open("libbase.so", RTLD_NOW), "base_next"), dlsym(user, "base_next"));
  Call<decltype(&setenv)>(user, "user_find", "setenv")("ONLY_HERE", "1", 1);
  EXPECT_STREQ(Call<decltype(&getenv)>(user, "user_find", "getenv")("ONLY_HERE"), "1");
  EXPECT_EQ(getenv("ONLY_HERE"), nullptr);
}

// `ld -z mark-plt` keeps the place of each slot's PLT entry there.
TEST(Loader, TheAddendOfAPltSlotIsNoPartOfItsValue) {
  std::string bytes = Read("libuser.so");
  const ElfFile elf(bytes);
  int marked = 0;
  for (const Elf64_Rela& slot : elf.relocations().back()) {
    const char* name = elf.String(elf.symbols()[ELF64_R_SYM(slot.r_info)].st_name);
    if (name != std::string("dlerror")) continue;  // An old ld.so would add it to the others.
    const_cast<Elf64_Rela&>(slot).r_addend = 0x1030;
    ++marked;
  }
  ASSERT_EQ(marked, 1);
  Namespace& libraries = NewNamespace();
  libraries.Open(Path("libbase.so"), RTLD_NOW);
  void* user = libraries.Open(Write("marked.so", bytes), RTLD_NOW);
  EXPECT_EQ(Call<void*>(user, "user_open", "libabsent.so"), nullptr);
  EXPECT_CONTAINS(Call<const char*>(user, "user_error"), "libabsent.so: cannot open");
}

TEST(Loader, ThePathThatDladdrGivesLeadsToNoOtherNamespace) {
  void* other = dlsym(NewNamespace().Open(Path("libbase.so"), RTLD_NOW), "base_next");
  Dl_info info;
  ASSERT_TRUE(dladdr(other, &info));
  EXPECT_NE(dlsym(NewNamespace().Open(info.dli_fname, RTLD_NOW), "base_next"), other);
}

TEST(Loader, AHandleLeadsToTheGlobalsOnlyOnceTheyAreSupplied) {
  Namespace& libraries = NewNamespace();
  void* base = libraries.Open(Path("libbase.so"), RTLD_NOW | RTLD_GLOBAL);
  void* user = libraries.Open(Path("libunderlinked.so"), RTLD_NOW);
  const auto find = Call<decltype(&dlsym)>(user, "user_find", "dlsym");
  EXPECT_EQ(find(user, "base_next"), nullptr);
  libraries.SupplyGlobals(user);
  EXPECT_EQ(find(user, "base_next"), dlsym(base, "base_next"));
}

TEST(Loader, LoadsFromMemoryAndWithoutSectionHeaders) {
  auto& base = *new std::string(Read("libbase.so"));
  reinterpret_cast<Elf64_Ehdr*>(base.data())->e_shoff = ~0ull;
  NamespaceOptions options;
  options.files = {{"/nowhere/libbase.so", base},
                   {"/nowhere/libuser.so", *new auto(Read("libuser.so"))}};
  EXPECT_EQ(Call(NewNamespace(options).Open("/nowhere/libuser.so", RTLD_NOW), "base_next"), 102);
}

TEST(Loader, BadFilesAreErrorsThatNameThem) {
  Namespace& libraries = NewNamespace();
  std::string foreign = Read("libbase.so");
  reinterpret_cast<Elf64_Ehdr*>(foreign.data())->e_machine = EM_RISCV;
  EXPECT_CONTAINS(OpenError(libraries, Write("riscv.so", foreign)),
                  "riscv.so: the library is built for another");
  EXPECT_CONTAINS(OpenError(libraries, Write("text.so", "hello")),
                  "text.so: the file is not an ELF");
  EXPECT_CONTAINS(OpenError(libraries, Write("cut.so", Read("libbase.so").substr(0, 1000))),
                  "cut.so: the file is truncated");
  EXPECT_CONTAINS(
      OpenError(libraries, Write("alone.so", Read("libuser.so"))),
      "libbase.so: cannot open shared object file: No such file or directory (needed by");
}

// ld.so would abort or crash on each of these.
TEST(Loader, AWrongNumberInTheDynamicSectionIsAnErrorThatNamesTheFile) {
  const std::string original = Read("libbase.so");
  const ElfFile elf(original);
  for (const int tag : {DT_RELAENT, DT_RELACOUNT, DT_RELASZ, DT_PLTREL, DT_PLTGOT, DT_VERSYM,
                        DT_VERNEED, DT_INIT, DT_INIT_ARRAY, DT_GNU_HASH, DT_NEEDED}) {
    std::string bytes = original;
    const auto* entry = std::find_if(elf.dynamic().begin(), elf.dynamic().end(),
                                     [&](const Elf64_Dyn& each) { return each.d_tag == tag; });
    ASSERT_NE(entry, elf.dynamic().end()) << tag;
    reinterpret_cast<Elf64_Dyn*>(&bytes[elf.OffsetOf(entry)])->d_un.d_val += 0x100000;
    const std::string path = Write("wrong" + std::to_string(tag) + ".so", bytes);
    EXPECT_CONTAINS(OpenError(NewNamespace(), path), path + ": the file is truncated or corrupt");
  }
}

TEST(Loader, TheParserHandsOutNothingBeyondACorruptFile) {
  const std::string original = Read("libuser.so");
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 20000; ++round) {
    std::string bytes = original;
    for (int edit = 0; edit < 4; ++edit)
      bytes[random() % (round % 2 ? 2048 : bytes.size())] = random();
    try {
      const ElfFile elf(bytes);
      for (std::string_view table : elf.linker_tables()) {
        ASSERT_LE(elf.OffsetOf(table.data()) + table.size(), bytes.size());
      }
    } catch (const LoadError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
}

// Last, because the library stays shared from here on.
TEST(Loader, AListedLibraryIsShared) {
  NamespaceOptions options;
  options.shared_patterns = {"libbase.*"};
  EXPECT_EQ(Call(NewNamespace(options).Open(Path("libuser.so"), RTLD_NOW), "user_first"), 101);
  EXPECT_EQ(Call(NewNamespace(options).Open(Path("libuser.so"), RTLD_NOW), "user_first"), 102);
}
