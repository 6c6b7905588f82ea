// Torch for Arm takes its tensors' memory from a mimalloc inside libc10. Equal weights can share
// only blocks that have whole pages, and whose size malloc knows. So there the two functions that
// call mimalloc are replaced, even in the library that defines them.
#pragma once

#include <string_view>

#include "interpreter/loader/libc_overrides/caller.h"

namespace torch_deploy::loader {

// Whether it names c10::alloc_cpu or c10::free_cpu, on a processor where these are replaced.
bool IsTensorMemoryFunction(std::string_view name);

// Adds the two. `replacements` must have posix_memalign.
void ReplaceTensorMemory(Replacements& replacements);

}  // namespace torch_deploy::loader
