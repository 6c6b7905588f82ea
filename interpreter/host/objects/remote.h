#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

namespace torch_deploy::internal {

class PoolCore;
struct Client;
struct Member;

constexpr int kAnyInterpreter = -1;

// Some indexes of a pool, in rising order. If empty, all of them.
using Places = std::vector<int>;

inline bool Includes(const Places& places, int index) {
  return places.empty() || std::binary_search(places.begin(), places.end(), index);
}

// A lease's, a stream's or a coroutine's claim on one interpreter.
struct Hold {
  // These are set, under the scheduler's lock, when it is granted.
  std::shared_ptr<Member> member;
  // Unless it is a lease: its task's subject.
  std::optional<uint64_t> stream_subject;
  bool takes_turns = false;

  bool ends_with_call = false;
  std::atomic<bool> has_ended = false;
  // The thread that last waited on its behalf.
  std::atomic<std::thread::id> holder{};
};

// An object that one interpreter, or each, keeps for as long as this lives.
struct Remote {
  // The number 0 keeps nothing: it is where "module:name" is looked up.
  Remote(std::shared_ptr<PoolCore> pool, uint64_t number, std::shared_ptr<Member> member = nullptr,
         std::shared_ptr<Hold> hold = nullptr, int concurrency = 1, Places places = {});
  Remote(const Remote&) = delete;
  ~Remote();

  // One that no object of this process has had.
  static uint64_t NewNumber();

  const std::shared_ptr<PoolCore> pool;
  const uint64_t number;
  // Null if each has it.
  const std::shared_ptr<Member> member;
  // That under which it was made. Calls to it need not wait for this hold to end.
  const std::shared_ptr<Hold> hold;
  const int concurrency;
  // The interpreters that have it, unless `member` is set.
  const Places places;
  // These two are set as it is made. If it is a client, no interpreter keeps anything for it.
  std::shared_ptr<const Client> client;
  // The clients that its factory was given.
  std::vector<std::shared_ptr<Remote>> clients;
  // Whether its factory gave the first interpreters different parameters.
  std::atomic<bool> has_unlike_replicas = false;
};

using Remotes = std::vector<std::shared_ptr<Remote>>;

}  // namespace torch_deploy::internal
