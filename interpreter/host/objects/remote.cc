#include "interpreter/host/objects/remote.h"

#include "interpreter/host/scheduling/pool_core.h"

namespace torch_deploy::internal {

Remote::Remote(std::shared_ptr<PoolCore> pool, uint64_t number, std::shared_ptr<Member> only,
               std::shared_ptr<Hold> hold, int concurrency, Places places)
    : pool(std::move(pool)),
      number(number),
      member(std::move(only)),
      hold(std::move(hold)),
      concurrency(concurrency),
      places(std::move(places)) {
  if (member) ++member->load;
}

Remote::~Remote() {
  if (member) --member->load;
  if (number != 0) pool->Drop(*this);
}

uint64_t Remote::NewNumber() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

}  // namespace torch_deploy::internal
