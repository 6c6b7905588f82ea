// For conformance_test.py: follows commands, and prints what it finds.
//   open CALLER NAME FLAGS      dlopen; the handle gets the next number, from 0
//   find CALLER HANDLE SYMBOL   dlsym in a numbered handle, "default", "next" or "program"
//   version HANDLE SYMBOL NAME  dlvsym
//   report HANDLE               what that library's references are bound to
// CALLER is the handle of the library that makes the call, or "-" for this one.
#include <dlfcn.h>
#include <link.h>

#include <cstdio>
#include <filesystem>
#include <sstream>
#include <string>
#include <vector>

namespace {

using Function = const char* (*)();

// What every generated library has. Reached without dlsym, which is under test.
struct Library {
  void* (*open)(const char*, int);
  void* (*find)(void*, const char*);
  void (*report)();
};

std::istringstream input;
std::vector<void*> handles;
std::vector<const Library*> libraries;

void* Open(const char* name, int flags) {
  void* volatile handle = dlopen(name, flags);  // A tail call would change the caller.
  return handle;
}

void* Find(void* handle, const char* name) {
  void* volatile address = dlsym(handle, name);
  return address;
}

const Library& Caller(const std::string& word) {
  static const Library own{Open, Find, [] {}};
  const Library* library = word == "-" ? nullptr : libraries.at(std::stoi(word));
  return library ? *library : own;
}

void PrintError() {
  const char* error = dlerror();
  std::printf("error: %s\n", error ? error : "none");
  if (dlerror()) std::puts("the error was not cleared");
}

void PrintSymbol(void* address) {
  Dl_info info;
  if (address && dladdr(address, &info)) {
    std::printf("%s, which is %s in %s\n", reinterpret_cast<Function>(address)(), info.dli_sname,
                std::filesystem::canonical(info.dli_fname).c_str());
  }
  PrintError();
}

void OpenCommand() {
  std::string caller, name;
  int flags;
  input >> caller >> name >> flags;
  void* handle = Caller(caller).open(name.c_str(), flags);
  PrintError();
  size_t first = 0;
  while (first < handles.size() && handles[first] != handle) ++first;
  if (handle) std::printf("the handle of open %zu\n", first);
  handles.push_back(handle);
  // The link puts it there.
  constexpr size_t kLibraryAddress = 0x100000;
  const auto* map = static_cast<link_map*>(handle);
  libraries.push_back(map ? reinterpret_cast<Library*>(map->l_addr + kLibraryAddress) : nullptr);
}

void FindCommand() {
  std::string caller, where, name;
  input >> caller >> where >> name;
  void* handle = where == "default"   ? RTLD_DEFAULT
                 : where == "next"    ? RTLD_NEXT
                 : where == "program" ? Open(nullptr, RTLD_NOW)
                                      : handles.at(std::stoi(where));
  PrintSymbol(Caller(caller).find(handle, name.c_str()));
}

void VersionCommand() {
  size_t handle;
  std::string name, version;
  input >> handle >> name >> version;
  PrintSymbol(dlvsym(handles.at(handle), name.c_str(), version.c_str()));
}

}  // namespace

extern "C" void follow_commands(const char* text) {
  input.str(text);
  for (std::string command, caller; input >> command;) {
    std::printf("> %s\n", command.c_str());
    if (command == "open") OpenCommand();
    if (command == "find") FindCommand();
    if (command == "version") VersionCommand();
    if (command == "report" && input >> caller) Caller(caller).report();
  }
}
