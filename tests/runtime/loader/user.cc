#include <dlfcn.h>

#include "tests/runtime/loader/unique.h"

extern "C" int base_next();

namespace {
const int first = base_next();
}

extern "C" int user_first() { return first; }
extern "C" int user_unique() { return ++Unique(); }
extern "C" void* user_open(const char* name) { return dlopen(name, RTLD_NOW); }
extern "C" void* user_find(const char* name) { return dlsym(RTLD_DEFAULT, name); }
extern "C" const char* user_error() { return dlerror(); }
