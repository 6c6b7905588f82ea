#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "interpreter/host/values/places.h"

namespace torch_deploy::internal {

// The layers above define these. This one only carries them.
class PoolCore;
struct Claim;
struct Client;
struct Member;

// An object that one interpreter, or each, keeps for as long as this lives. PoolCore::NewRemote
// makes it.
struct Remote {
  // One that no object of this process has had.
  static uint64_t NewNumber() {
    static std::atomic<uint64_t> last = 0;
    return ++last;
  }

  // None of these changes once it is shared.
  std::shared_ptr<PoolCore> pool;
  // The number 0 keeps nothing: it is where "module:name" is looked up.
  uint64_t number = 0;
  // Null if each has it.
  std::shared_ptr<Member> member;
  // The lease or the stream through which it was made. Calls to it go through that too.
  std::shared_ptr<Claim> through;
  int concurrency = 1;
  // The interpreters that have it, unless `member` is set.
  Places places;
  // If it is a client, no interpreter keeps anything for it.
  std::shared_ptr<const Client> client;
  // The clients that its factory was given.
  std::vector<std::shared_ptr<Remote>> clients;

  // Whether its factory gave the first interpreters different parameters.
  std::atomic<bool> has_unlike_replicas = false;

 protected:
  Remote() = default;
  ~Remote() = default;
};

using Remotes = std::vector<std::shared_ptr<Remote>>;

}  // namespace torch_deploy::internal
