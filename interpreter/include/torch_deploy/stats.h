#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace torch_deploy {

// From a call's submission to its end, in seconds.
struct Latency {
  struct Bucket {
    double upper_bound;
    // Of all calls that took no longer, as in Prometheus.
    uint64_t count;
  };

  // Estimated from the buckets. `fraction` is such as 0.99.
  double quantile(double fraction) const;

  uint64_t count = 0;
  double sum = 0;
  std::vector<Bucket> buckets;
};

// Counts since the pool opened. A stream counts as one call, which ends once it is open.
struct Stats {
  // Calls that wait for an interpreter, and interpreters that run or are leased.
  size_t queue_depth = 0;
  size_t busy_interpreters = 0;
  // Calls that have ended, those of them that failed, and two kinds of such failure.
  uint64_t calls = 0;
  uint64_t errors = 0;
  uint64_t timeouts = 0;
  uint64_t cancellations = 0;
  // Calls that a full queue refused. They count nowhere else.
  uint64_t rejections = 0;
  uint64_t batches = 0;
  // For each interpreter.
  std::vector<double> busy_seconds;
  Latency latency;
};

// The tensor storage that an object's replicas hold, on any device.
struct MemoryUse {
  // Used by several replicas, and counted once.
  size_t shared_bytes = 0;
  // Used by one alone, summed over the replicas.
  size_t private_bytes = 0;
};

}  // namespace torch_deploy
