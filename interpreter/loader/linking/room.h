// What a process has few of. Code that runs out of these mostly aborts.
#pragma once

#include <string>

namespace torch_deploy::loader {

long FreeMappings();
long FreeThreadKeys();

// How to say that one of them is the limit, after "because".
inline constexpr char kMappingsReason[] =
    "of the limit on memory mappings. Raise it with sysctl vm.max_map_count.";
inline constexpr char kThreadKeysReason[] =
    "a process has only PTHREAD_KEYS_MAX pthread keys. Use several processes.";

// Throws a LoadError that names the limit, unless one more library leaves the host some of each.
// Use under LoaderMutex().
void CheckRoomToLoad(const std::string& path);

}  // namespace torch_deploy::loader
