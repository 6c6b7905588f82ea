#pragma once

#include <string>
#include <vector>

#include "interpreter/host/payload/payload.h"
#include "torch_deploy/options.h"

namespace torch_deploy::internal {

// How a pool's interpreters start, and where they find their modules.
struct Layout {
  // Finds the program's runfiles, and checks the folders in `options`.
  Layout(const PoolOptions& options, std::vector<std::string> flags);

  const Payload* payload;
  // Where the payload's files seem to lie, which need not exist, and sys.executable.
  std::string prefix;
  std::string executable;
  // A Python host's sys.prefix and its kin, as "name=value".
  std::vector<std::string> host_paths;
  // Such as -O.
  std::vector<std::string> flags;
  // What comes before the standard library in sys.path, and the site-packages after it.
  std::vector<std::string> folders;
  std::vector<std::string> sites;
  std::vector<std::string> shared_libraries;
};

}  // namespace torch_deploy::internal
