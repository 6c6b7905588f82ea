// driver system|private LIBRARY COMMANDS [COUNT]: runs commands.cc under ld.so alone, or in COUNT
// namespaces, by default two. The later ones repeat the first one's relocations.
// driver cache NAME...: prints the paths that ld.so's cache has.
#include <dlfcn.h>

#include <cstdio>
#include <string>

#include "interpreter/loader/linking/namespace.h"
#include "interpreter/loader/linking/system_cache.h"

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
  const auto follow = [&](void* library) {
    reinterpret_cast<void (*)(const char*)>(dlsym(library, "follow_commands"))(argv[3]);
  };
  if (mode == "system") {
    follow(dlopen(argv[2], flags));
  } else {
    for (int left = argc > 4 ? std::stoi(argv[4]) : 2; left > 0; --left) {
      follow((new Namespace({}))->Open(argv[2], flags));
    }
  }
}
