#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "interpreter/host/payload/payload.h"
#include "torch_deploy/options.h"

namespace torch_deploy::internal {

// All that is fixed for an interpreter's life. Pools with equal layouts can share a recycled one.
struct Layout {
  // Finds the program's runfiles, and checks the folders in `options`.
  explicit Layout(const PoolOptions& options);

  bool operator==(const Layout& other) const {
    return std::tie(payload, folders, sites, shared_libraries) ==
           std::tie(other.payload, other.folders, other.sites, other.shared_libraries);
  }

  const Payload* payload;
  // sys.prefix, which need not exist, and sys.executable.
  std::string prefix;
  std::string executable;
  // What comes before the standard library in sys.path, and the site-packages after it.
  std::vector<std::string> folders;
  std::vector<std::string> sites;
  std::vector<std::string> shared_libraries;
};

}  // namespace torch_deploy::internal
