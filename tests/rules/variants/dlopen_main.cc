// Runs the probe of the library that PROBE_LIBRARY names.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

int main(int argc, char** argv) {
  void* library = dlopen(getenv("PROBE_LIBRARY"), RTLD_NOW | RTLD_LOCAL);
  if (!library) return fprintf(stderr, "%s\n", dlerror());
  const int status =
      reinterpret_cast<int (*)(int, char**)>(dlsym(library, "probe_main"))(argc, argv);
  return status + dlclose(library);
}
