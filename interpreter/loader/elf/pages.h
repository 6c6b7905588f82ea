#pragma once

#include <cstddef>

namespace torch_deploy::loader {

constexpr size_t kPageSize = 4096;

constexpr size_t PageDown(size_t n) { return n & ~(kPageSize - 1); }
constexpr size_t PageUp(size_t n) { return PageDown(n + kPageSize - 1); }

}  // namespace torch_deploy::loader
