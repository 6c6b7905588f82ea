// driver system|private LIBRARY: runs commands.cc under ld.so alone, or in a namespace.
// driver cache NAME...: prints the paths that ld.so's cache has.
#include <dlfcn.h>

#include <cstdio>
#include <string>

#include "interpreter/loader/namespace.h"
#include "interpreter/loader/system_cache.h"

using namespace torch_deploy::loader;

int main(int argc, char** argv) {
  const std::string mode = argv[1];
  if (mode == "cache") {
    for (int index = 2; index < argc; ++index) {
      std::puts(FindInSystemCache(argv[index]).value_or("none").c_str());
    }
    return 0;
  }
  const int flags = RTLD_NOW | RTLD_GLOBAL;
  void* commands =
      mode == "system" ? dlopen(argv[2], flags) : (new Namespace({}))->Open(argv[2], flags);
  reinterpret_cast<void (*)()>(dlsym(commands, "follow_commands"))();
}
