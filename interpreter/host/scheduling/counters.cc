#include "interpreter/host/scheduling/counters.h"

#include <algorithm>

namespace torch_deploy {

double Histogram::quantile(double fraction) const {
  Bucket below{0, 0};
  for (const Bucket& bucket : buckets) {
    if (bucket.count > below.count && bucket.count >= fraction * count) {
      const double within = (fraction * count - below.count) / (bucket.count - below.count);
      return below.upper_bound + within * (bucket.upper_bound - below.upper_bound);
    }
    below = bucket;
  }
  return count ? below.upper_bound : 0;
}

namespace internal {

// From 10 microseconds to 750 seconds. Never destroyed, as threads outlive main().
const std::vector<double>& SecondsBounds() {
  static const std::vector<double>& bounds = *[] {
    auto* made = new std::vector<double>;
    for (double decade : {1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7}) {
      for (double step : {10, 15, 20, 30, 50, 75}) made->push_back(decade * step / 1e6);
    }
    return made;
  }();
  return bounds;
}

const std::vector<double>& SizeBounds() {
  static const auto& bounds =
      *new std::vector<double>{1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512, 1024};
  return bounds;
}

void Tally::Add(double value) {
  sum_ += value;
  ++counts_[std::lower_bound(bounds_.begin(), bounds_.end(), value) - bounds_.begin()];
}

Histogram Tally::ToHistogram() const {
  Histogram histogram{0, sum_, {}};
  for (size_t at = 0; at <= bounds_.size(); ++at) {
    histogram.count += counts_[at];
    if (at < bounds_.size()) histogram.buckets.push_back({bounds_[at], histogram.count});
  }
  return histogram;
}

ObjectStats ObjectCounts::ToStats() const {
  Histogram wait_seconds = waits.ToHistogram();
  return {wait_seconds.count, failed, std::move(wait_seconds), runs.ToHistogram(),
          batch_sizes.ToHistogram()};
}

void CountCall(Stats& stats, const std::optional<Error>& error) {
  ++stats.calls;
  if (!error) return;
  ++stats.errors;
  stats.timeouts += error->kind() == Error::Kind::kDeadlineExceeded;
  stats.cancellations += error->kind() == Error::Kind::kCancelled;
}

}  // namespace internal
}  // namespace torch_deploy
