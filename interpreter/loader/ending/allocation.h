// The allocating functions of C and C++, as they keep a namespace's Heap up to date.
//
// A block that a private library allocates may be freed by a shared one, as libstdc++ does with a
// string's. A free that went unseen would be repeated at the end, so shared libraries are rebound
// too.
#pragma once

#include "interpreter/loader/ending/heap.h"
#include "interpreter/loader/libc_overrides/caller.h"

namespace torch_deploy::loader {

// For private libraries: malloc, new and their kin.
void TrackAllocation(Replacements& replacements);
// For private libraries, with no thunk: free and delete.
const Replacements& PrivateDeallocation();
// For shared libraries, also in place of their own definitions: free and realloc, and those of
// ProgramDeallocation().
const Replacements& SharedDeallocation();
// For every library of the program: what frees a block without calling free. Any of them may have
// the copy of a template that libstdc++ ends up calling.
const Replacements& ProgramDeallocation();

using Deallocator = void (*)(void*);
Deallocator DeallocatorOf(Heap::Kind kind);

}  // namespace torch_deploy::loader
