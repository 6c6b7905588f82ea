#include "interpreter/host/objects/remote.h"

#include "interpreter/host/scheduling/pool_core.h"

namespace torch_deploy::internal {

Remote::Remote(std::shared_ptr<PoolCore> owner, uint64_t number, int interpreter,
               std::shared_ptr<Hold> hold)
    : pool(std::move(owner)), number(number), interpreter(interpreter), hold(std::move(hold)) {
  if (interpreter != kAnyInterpreter) pool->scheduler().CountHandle(interpreter, 1);
}

Remote::~Remote() {
  if (interpreter != kAnyInterpreter) pool->scheduler().CountHandle(interpreter, -1);
  if (number != 0) pool->Drop(number, interpreter);
}

uint64_t Remote::NewNumber() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

}  // namespace torch_deploy::internal
