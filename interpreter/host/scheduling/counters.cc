#include "interpreter/host/scheduling/counters.h"

namespace torch_deploy {

double Latency::quantile(double fraction) const {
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

Stats EmptyStats(int interpreters) {
  Stats stats;
  stats.busy_seconds.resize(interpreters);
  // From 10 microseconds to 750 seconds.
  for (double decade : {1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7}) {
    for (double step : {10, 15, 20, 30, 50, 75}) {
      stats.latency.buckets.push_back({decade * step / 1e6, 0});
    }
  }
  return stats;
}

void CountCall(Stats& stats, Clock::duration latency, const std::optional<Error>& error) {
  ++stats.calls;
  if (error) {
    ++stats.errors;
    stats.timeouts += error->kind() == Error::Kind::kDeadlineExceeded;
    stats.cancellations += error->kind() == Error::Kind::kCancelled;
  }
  const double seconds = Seconds(latency);
  ++stats.latency.count;
  stats.latency.sum += seconds;
  for (Latency::Bucket& bucket : stats.latency.buckets) {
    bucket.count += seconds <= bucket.upper_bound;
  }
}

}  // namespace internal
}  // namespace torch_deploy
