#include "torch_deploy/find_symbol.h"

#include <dlfcn.h>

#include <initializer_list>

// The loader points this dlopen at the interpreter's own instances. A search by handle covers what
// that library needs too: libpython for the first, and the rest of torch for the second.
void* torch_deploy_find_symbol(const char* name) {
  for (const char* library : {"libtorch_deploy_payload.so", "libtorch_python.so"}) {
    void* handle = name ? dlopen(library, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
    if (void* address = handle ? dlsym(handle, name) : nullptr) return address;
  }
  return nullptr;
}
