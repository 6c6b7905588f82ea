#pragma once

#include <array>
#include <optional>
#include <vector>

#include "torch_deploy/error.h"
#include "torch_deploy/options.h"
#include "torch_deploy/stats.h"

namespace torch_deploy::internal {

const std::vector<double>& SecondsBounds();
const std::vector<double>& SizeBounds();

// A Histogram in the making, which allocates nothing.
class Tally {
 public:
  explicit Tally(const std::vector<double>& bounds) : bounds_(bounds) {}

  void Add(double value);
  Histogram ToHistogram() const;

 private:
  const std::vector<double>& bounds_;
  double sum_ = 0;
  // Of the values that need each bound, and then of those beyond them all.
  std::array<uint64_t, 49> counts_ = {};
};

// Under the scheduler's lock.
struct ObjectCounts {
  ObjectStats ToStats() const;

  uint64_t failed = 0;
  Tally waits{SecondsBounds()};
  Tally runs{SecondsBounds()};
  Tally batch_sizes{SizeBounds()};
};

void CountCall(Stats& stats, const std::optional<Error>& error);

inline double Seconds(Clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
}

}  // namespace torch_deploy::internal
