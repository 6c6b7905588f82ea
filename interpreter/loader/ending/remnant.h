#pragma once

#include <cstdint>
#include <memory>

namespace torch_deploy::loader {

// The addresses from `start` up to, but without, `end`.
struct Range {
  bool Overlaps(const Range& other) const { return start < other.end && other.start < end; }

  uintptr_t start = 0;
  uintptr_t end = 0;
};

// Memory that outlives its namespace. It is freed with the last copy of `owner`.
struct Remnant {
  Range range;
  std::shared_ptr<void> owner;
};

}  // namespace torch_deploy::loader
