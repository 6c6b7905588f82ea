#pragma once

#include <cstddef>

#include "interpreter/loader/elf/processor.h"

namespace torch_deploy::loader {

inline size_t PageDown(size_t n) { return n & ~(PageSize() - 1); }
inline size_t PageUp(size_t n) { return PageDown(n + PageSize() - 1); }

}  // namespace torch_deploy::loader
