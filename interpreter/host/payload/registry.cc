#include "interpreter/host/payload/registry.h"

namespace torch_deploy::internal {

Registry& Registry::Get() {
  static Registry& registry = *new Registry;
  return registry;
}

void Registry::AddPayload(const char* variant, const char* target, const char* start,
                          const char* end) {
  payloads.try_emplace(variant, start, end - start);
  targets[variant].insert(target);
}

}  // namespace torch_deploy::internal
