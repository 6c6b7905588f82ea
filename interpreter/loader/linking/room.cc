#include "interpreter/loader/linking/room.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <fstream>
#include <iterator>

#include "interpreter/loader/elf/load_error.h"

namespace torch_deploy::loader {
namespace {

constexpr long kSpareMappings = 300;
constexpr long kSpareThreadKeys = 8;
// With what its constructors and its module allocate.
constexpr long kMostMappingsOfALibrary = 30;

// Counting takes as long as there are mappings, so most loads go by the last count.
bool HasSpareMappings() {
  using Clock = std::chrono::steady_clock;
  static long at_least = 0;
  static Clock::time_point good_until;
  at_least -= kMostMappingsOfALibrary;
  if (at_least < kSpareMappings || Clock::now() > good_until) {
    at_least = FreeMappings();
    good_until = Clock::now() + std::chrono::seconds(1);
  }
  return at_least >= kSpareMappings;
}

}  // namespace

long FreeMappings() {
  long limit = 0;
  if (!(std::ifstream("/proc/sys/vm/max_map_count") >> limit)) limit = 65530;
  std::ifstream maps("/proc/self/maps");
  return limit - std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
}

// Taking them all to count them would fail other threads. Only a key in use can be set.
long FreeThreadKeys() {
  long count = 0;
  for (pthread_key_t key = 0; key < PTHREAD_KEYS_MAX; ++key) {
    count += pthread_setspecific(key, pthread_getspecific(key)) == EINVAL;
  }
  return count;
}

void CheckRoomToLoad(const std::string& path) {
  const char* reason = FreeThreadKeys() < kSpareThreadKeys ? kThreadKeysReason
                       : !HasSpareMappings()               ? kMappingsReason
                                                           : nullptr;
  if (reason) throw LoadError(path + ": there is no room for the library, because " + reason);
}

}  // namespace torch_deploy::loader
