#include "interpreter/host/registry.h"

namespace torch_deploy::internal {

Registry& Registry::Get() {
  static Registry& registry = *new Registry;
  return registry;
}

}  // namespace torch_deploy::internal
