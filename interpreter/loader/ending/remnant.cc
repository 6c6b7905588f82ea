#include "interpreter/loader/ending/remnant.h"

#include <algorithm>

namespace torch_deploy::loader {

Ranges::Ranges(std::vector<Range> ranges) {
  std::sort(ranges.begin(), ranges.end(), [](Range a, Range b) { return a.start < b.start; });
  for (const Range& range : ranges) {
    if (range.start == range.end) continue;
    if (parts_.empty() || parts_.back().end < range.start) parts_.push_back(range);
    parts_.back().end = std::max(parts_.back().end, range.end);
  }
}

bool Ranges::Overlaps(const Range& range) const {
  const auto next = std::partition_point(parts_.begin(), parts_.end(),
                                         [&](Range part) { return part.end <= range.start; });
  return next != parts_.end() && next->Overlaps(range);
}

}  // namespace torch_deploy::loader
