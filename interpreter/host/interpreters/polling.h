#pragma once

#include <chrono>
#include <thread>

#include "torch_deploy/options.h"

namespace torch_deploy::internal {

// Waking a thread costs more than a short call does. So a thread whose last wait was short polls
// for a moment before it sleeps. Make one of these just before the sleep, and drop it just after.
class Polling {
 public:
  template <class Condition>
  Polling(bool& last_was_short, const Condition& is_over) : was_short_(last_was_short) {
    while (was_short_ && !is_over() && IsShort()) std::this_thread::yield();
  }
  Polling(const Polling&) = delete;
  ~Polling() { was_short_ = IsShort(); }

 private:
  bool IsShort() const { return Clock::now() - start_ < std::chrono::microseconds(200); }

  bool& was_short_;
  const Clock::time_point start_ = Clock::now();
};

}  // namespace torch_deploy::internal
