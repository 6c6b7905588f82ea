#include "interpreter/host/objects/remote.h"

#include "interpreter/host/scheduling/pool_core.h"

namespace torch_deploy::internal {

Remote::~Remote() {
  if (number != 0) pool->Drop(number, interpreter);
}

uint64_t Remote::NewNumber() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

}  // namespace torch_deploy::internal
