// Where the libraries lie that ld.so has loaded.
#pragma once

#include <link.h>

#include <string>
#include <vector>

#include "interpreter/loader/ending/remnant.h"

namespace torch_deploy::loader {

struct LoadedObject {
  uintptr_t base;
  // Empty for the executable.
  std::string name;
};
std::vector<LoadedObject> LoadedObjects();

// The segments that have all of `flags`, of the library or executable that holds `address`. None
// if there is no such.
std::vector<Range> SegmentsAround(const void* address, uint32_t flags);

}  // namespace torch_deploy::loader
