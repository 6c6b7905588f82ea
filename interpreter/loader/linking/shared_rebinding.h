// A shared library serves every namespace and the host. Some of its imports are rebound to
// functions that ask whom the calling thread works for.
#pragma once

#include <string>
#include <vector>

namespace torch_deploy::loader {

// For a library that is loaded, and for all that it needs.
void RebindShared(void* handle);

// Binds one import to `function`, in the host's program and in all the libraries that it has loaded
// so far, this one too. Call it before any instance is loaded.
void RebindInHost(const char* name, void* function);

// Has ld.so load these in one step, rebound before their constructors run. Returns the handle of
// their Head, or null as dlopen does. Use under LoaderMutex().
void* LoadRebound(const std::vector<std::string>& names, int flags);

}  // namespace torch_deploy::loader
