#include "interpreter/host/pools/byte_counts.h"

#include <algorithm>
#include <map>
#include <string>
#include <tuple>

namespace torch_deploy::internal {

MemoryUse CountBytes(const std::vector<Value>& replicas) {
  // A device, an address, and the replica whose storage begins (1) or ends (-1) there.
  std::vector<std::tuple<std::string, int64_t, size_t, int>> edges;
  for (size_t index = 0; index < replicas.size(); ++index) {
    for (const Value& extent : replicas[index].as_list()) {
      edges.emplace_back(extent[0].as_string(), extent[1].as_int(), index, 1);
      edges.emplace_back(extent[0].as_string(), extent[1].as_int() + extent[2].as_int(), index, -1);
    }
  }
  std::sort(edges.begin(), edges.end());
  MemoryUse use;
  std::map<size_t, int> users;
  int64_t last = 0;
  for (const auto& [device, address, index, step] : edges) {
    if (!users.empty()) (users.size() > 1 ? use.shared_bytes : use.private_bytes) += address - last;
    if ((users[index] += step) == 0) users.erase(index);
    last = address;
  }
  return use;
}

}  // namespace torch_deploy::internal
