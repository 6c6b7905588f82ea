#pragma once

#include <atomic>
#include <list>
#include <optional>
#include <string>

#include "interpreter/loader/ending/remnant.h"
#include "interpreter/loader/libc_overrides/caller.h"

namespace torch_deploy::loader {

// The real-time signal that has a thread look at its own stack. The first call installs its
// handler.
int EndingSignal();

// The threads that may run a namespace's code, apart from the one that ends it.
//
// Linux can only kill a whole process. So a thread that waits is sent a signal, whose handler jumps
// back to where the thread began. That skips destructors, as a process's end does, and is safe only
// if the thread holds no lock that others need: see stack_check.h. Threads of shared libraries,
// such as CUDA's, go on.
class Threads {
 public:
  Threads();
  ~Threads();

  // For a thread of the host that is about to call the namespace's code.
  void AddThisThread();

  // These three end a namespace whose libraries lie in `own_code`. They wait for a few seconds at
  // most, and return what is in the way, if anything.

  // Until every thread only waits, or runs other code. They then go on.
  std::optional<std::string> AwaitRest(Ranges own_code);
  // The same, but those that wait stay where they are.
  std::optional<std::string> Hold();
  // Until those have exited.
  std::optional<std::string> EndHeld();

 private:
  friend struct ThreadReplacement;
  struct Thread;
  enum class Order { kLook, kHold, kExit };

  Thread& Add();
  std::optional<std::string> Await(Order order);

  std::list<Thread> threads_;
  Ranges own_code_;
  std::atomic<Order> order_ = Order::kLook;
  std::atomic<bool> is_ending_ = false;
};

// For pthread_create and its kin, in private libraries and in shared ones.
void TrackThreads(Replacements& replacements);
void TrackSharedThreads(Replacements& replacements);

}  // namespace torch_deploy::loader
