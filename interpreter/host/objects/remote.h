#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <thread>

namespace torch_deploy::internal {

class PoolCore;

constexpr int kAnyInterpreter = -1;

// A lease's or a stream's claim on one interpreter.
struct Hold {
  // Set, under the scheduler's lock, when it is granted.
  std::atomic<int> interpreter = kAnyInterpreter;
  // For a stream, likewise: its task's subject.
  std::optional<uint64_t> stream_subject;
  std::atomic<bool> has_ended = false;
  // The thread that last waited on its behalf.
  std::atomic<std::thread::id> holder{};
};

// An object that one interpreter, or each, keeps for as long as this lives.
struct Remote {
  // The number 0 keeps nothing: it is where "module:name" is looked up.
  Remote(std::shared_ptr<PoolCore> pool, uint64_t number, int interpreter = kAnyInterpreter,
         std::shared_ptr<Hold> hold = nullptr);
  Remote(const Remote&) = delete;
  ~Remote();

  // One that no object of this process has had.
  static uint64_t NewNumber();

  const std::shared_ptr<PoolCore> pool;
  const uint64_t number;
  const int interpreter;
  // That under which it was made. Calls to it need not wait for this hold to end.
  const std::shared_ptr<Hold> hold;
};

}  // namespace torch_deploy::internal
