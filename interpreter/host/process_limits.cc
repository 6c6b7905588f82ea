#include "interpreter/host/process_limits.h"

#include <pthread.h>

#include <algorithm>
#include <climits>
#include <fstream>
#include <iterator>
#include <string>

#include "torch_deploy/error.h"

namespace torch_deploy::internal {
namespace {

// For Python, torch, numpy and OpenSSL.
constexpr long kMappingsEach = 500;
constexpr long kThreadKeysEach = 8;

long FreeMappings() {
  long limit = 0;
  if (!(std::ifstream("/proc/sys/vm/max_map_count") >> limit)) limit = 65530;
  std::ifstream maps("/proc/self/maps");
  return limit - std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
}

// Taking them all to count them would fail other threads. A new key is the lowest that is free.
long FreeThreadKeys() {
  pthread_key_t key;
  if (pthread_key_create(&key, nullptr) != 0) return 0;
  pthread_key_delete(key);
  return PTHREAD_KEYS_MAX - key;
}

void Check(int count, long room, const char* reason) {
  if (count <= room) return;
  throw Error(Error::Kind::kSetup, "Cannot start " + std::to_string(count) +
                                       " more interpreters: there is room for " +
                                       std::to_string(room) + ", because " + reason);
}

}  // namespace

void CheckRoomForInterpreters(int count) {
  Check(count, FreeThreadKeys() / kThreadKeysEach,
        "a process has only PTHREAD_KEYS_MAX pthread keys. Use several processes.");
  Check(count, FreeMappings() / kMappingsEach,
        "of the limit on memory mappings. Raise it with sysctl vm.max_map_count.");
}

}  // namespace torch_deploy::internal
