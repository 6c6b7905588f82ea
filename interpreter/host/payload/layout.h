#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "interpreter/host/payload/payload.h"
#include "torch_deploy/options.h"

namespace torch_deploy::internal {

// How a pool's interpreters start, and where they find their modules.
struct Layout {
  // Finds the program's runfiles, and checks the folders in `options`.
  Layout(const PoolOptions& options, std::vector<std::string> flags);

  // Whether they agree in all that is fixed for an interpreter's life.
  bool StartsLike(const Layout& other) const {
    const auto fixed = [](const Layout& each) {
      return std::tie(each.payload, each.flags, each.python_variables, each.torch_site,
                      each.shared_libraries);
    };
    return fixed(*this) == fixed(other);
  }

  const Payload* payload;
  // Where the payload's files seem to lie, which need not exist, and sys.executable.
  std::string prefix;
  std::string executable;
  // A Python host's sys.prefix and its kin, as "name=value".
  std::vector<std::string> host_paths;
  // Such as -O, and the variables that Python reads as it starts, such as PYTHONHASHSEED.
  std::vector<std::string> flags;
  std::vector<std::string> python_variables;
  // What comes before the standard library in sys.path, and the site-packages after it.
  std::vector<std::string> folders;
  std::vector<std::string> sites;
  // The first of those with a torch, whose libraries the payload may be linked with.
  std::string torch_site;
  std::vector<std::string> shared_libraries;
};

}  // namespace torch_deploy::internal
