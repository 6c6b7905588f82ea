#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace torch_deploy {

// A distribution, as Prometheus has it.
struct Histogram {
  // One step of it.
  struct Bucket {
    // The greatest value that it counts.
    double upper_bound;
    // Of all values that are no greater, as in Prometheus.
    uint64_t count;
  };

  // Estimated from the buckets. `fraction` is such as 0.99.
  double quantile(double fraction) const;

  // These give the number of values, their sum, and the buckets in rising order.
  uint64_t count = 0;
  double sum = 0;
  std::vector<Bucket> buckets;
};

// Counts since the pool opened. A stream counts as one call, which ends once it is open.
struct Stats {
  // These count calls that wait for an interpreter, and interpreters that run or are leased.
  size_t queue_depth = 0;
  size_t busy_interpreters = 0;
  // These count calls that have ended, those of them that failed, and two kinds of such failure.
  uint64_t calls = 0;
  uint64_t errors = 0;
  uint64_t timeouts = 0;
  uint64_t cancellations = 0;
  // Calls that a full queue refused. They count nowhere else.
  uint64_t rejections = 0;
  // Batches that have run.
  uint64_t batches = 0;
  // These count calls of modules under cuda_graphs, and those of them that replayed a graph.
  uint64_t graph_calls = 0;
  uint64_t graph_replays = 0;
  // For each interpreter.
  std::vector<double> busy_seconds;
  // From a call's submission to its end, in seconds.
  Histogram latency;
  // Interpreters that have been set aside, as stuck or killed.
  uint64_t replacements = 0;
  // Interpreters that have left and could not end, so that they keep some memory.
  uint64_t kept_interpreters = 0;
  // Empty, or why the process should be restarted: the GPU's context is spoilt, or an interpreter
  // could not be replaced.
  std::string failure;
};

// Of one object's calls that have ended.
struct ObjectStats {
  // These count the calls, and those of them that failed.
  uint64_t calls = 0;
  uint64_t failed = 0;
  // Until the call began or, if it never did, ended.
  Histogram wait_seconds;
  // From then to its end.
  Histogram run_seconds;
  // The number of calls in each batch.
  Histogram batch_sizes;
};

// The tensor storage that an object's replicas hold, on any device.
struct MemoryUse {
  // Used by several replicas, and counted once.
  size_t shared_bytes = 0;
  // Used by one alone, summed over the replicas.
  size_t private_bytes = 0;
};

}  // namespace torch_deploy
