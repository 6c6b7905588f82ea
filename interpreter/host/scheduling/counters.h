#pragma once

#include <optional>

#include "torch_deploy/error.h"
#include "torch_deploy/options.h"
#include "torch_deploy/stats.h"

namespace torch_deploy::internal {

Stats EmptyStats(int interpreters);
void CountCall(Stats& stats, Clock::duration latency, const std::optional<Error>& error);

inline double Seconds(Clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
}

}  // namespace torch_deploy::internal
