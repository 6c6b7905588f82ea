#pragma once

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <mutex>
#include <thread>

#include "torch_deploy/options.h"

namespace torch_deploy::internal {

// For a mutex that is held for less time than a sleep takes. Call it before its first use.
inline void SpinBeforeSleeping(std::mutex& mutex) {
  *mutex.native_handle() = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
}

// Call before a sleep, as waking a thread costs more than a short call does. This thread polls
// ever less while that is in vain. It stops at once if it has lost its processor by yielding, which
// takes milliseconds when all are busy.
template <class Condition>
void PollBriefly(const Condition& is_over) {
  constexpr auto kLimit = std::chrono::microseconds(200);
  constexpr int kMostToSkip = 500;
  static thread_local int to_skip = 0, left_to_skip = 0;
  if (left_to_skip > 0) {
    --left_to_skip;
    return;
  }
  const Clock::time_point start = Clock::now();
  while (!is_over() && Clock::now() - start < kLimit) std::this_thread::yield();
  const Clock::duration taken = Clock::now() - start;
  const int more = taken > 2 * kLimit ? kMostToSkip : std::min(2 * to_skip + 1, kMostToSkip);
  left_to_skip = to_skip = taken < kLimit ? 0 : more;
}

}  // namespace torch_deploy::internal
