#pragma once

#include <algorithm>
#include <vector>

namespace torch_deploy::internal {

constexpr int kAnyInterpreter = -1;

// Some indexes of a pool, in rising order. If empty, all of them.
using Places = std::vector<int>;

inline bool Includes(const Places& places, int index) {
  return places.empty() || std::binary_search(places.begin(), places.end(), index);
}

}  // namespace torch_deploy::internal
