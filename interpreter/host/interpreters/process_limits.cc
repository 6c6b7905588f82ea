#include "interpreter/host/interpreters/process_limits.h"

#include <string>

#include "interpreter/loader/linking/room.h"
#include "torch_deploy/error.h"

namespace torch_deploy::internal {
namespace {

// For Python, torch, numpy and OpenSSL. The loader refuses further libraries one by one.
constexpr long kMappingsEach = 500;
constexpr long kThreadKeysEach = 8;

void Check(int count, long room, const char* reason) {
  if (count <= room) return;
  throw Error(Error::Kind::kSetup, "Cannot start " + std::to_string(count) +
                                       " more interpreters: there is room for " +
                                       std::to_string(room) + ", because " + reason);
}

}  // namespace

void CheckRoomForInterpreters(int count) {
  if (count == 0) return;
  Check(count, loader::FreeThreadKeys() / kThreadKeysEach, loader::kThreadKeysReason);
  Check(count, loader::FreeMappings() / kMappingsEach, loader::kMappingsReason);
}

}  // namespace torch_deploy::internal
