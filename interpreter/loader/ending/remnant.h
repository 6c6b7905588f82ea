#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace torch_deploy::loader {

// The addresses from `start` up to, but without, `end`.
struct Range {
  bool Overlaps(const Range& other) const { return start < other.end && other.start < end; }

  uintptr_t start = 0;
  uintptr_t end = 0;
};

// A set of addresses. Looking one up is safe in a signal handler.
class Ranges {
 public:
  explicit Ranges(std::vector<Range> ranges = {});

  bool Overlaps(const Range& range) const;
  bool Contains(uintptr_t address) const { return Overlaps({address, address + 1}); }
  // Sorted, and with a gap between any two.
  const std::vector<Range>& parts() const { return parts_; }

 private:
  std::vector<Range> parts_;
};

// Memory that outlives its namespace. It is freed with the last copy of `owner`.
struct Remnant {
  Range range;
  std::shared_ptr<void> owner;
};

}  // namespace torch_deploy::loader
