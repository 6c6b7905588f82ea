#pragma once

#include <chrono>
#include <thread>

#include "torch_deploy/options.h"

namespace torch_deploy::internal {

// Call before a sleep, as waking a thread costs more than a short call does. Once it has been in
// vain, this thread does not poll for a while: its waits are long, or the processors are busy, and
// then a thread that yields loses milliseconds.
template <class Condition>
void PollBriefly(const Condition& is_over) {
  constexpr int kWaitsToSkip = 500;
  static thread_local int left_to_skip = 0;
  if (left_to_skip > 0) {
    --left_to_skip;
    return;
  }
  const Clock::time_point end = Clock::now() + std::chrono::microseconds(200);
  while (!is_over() && Clock::now() < end) std::this_thread::yield();
  if (Clock::now() >= end) left_to_skip = kWaitsToSkip;
}

}  // namespace torch_deploy::internal
