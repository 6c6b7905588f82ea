// For exported_deps. It links only with libresolv, from exported_external_deps.
#include <arpa/inet.h>

namespace {
int constructions = 0;
__attribute__((constructor)) void Count() { ++constructions; }
}  // namespace

extern "C" int exported_constructions() { return constructions; }

extern "C" int exported_prefix_length(const char* network) {
  in_addr address{};
  return inet_net_pton(AF_INET, network, &address, sizeof address);
}
