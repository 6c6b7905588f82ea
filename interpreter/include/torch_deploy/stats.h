#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace torch_deploy {

// A cumulative histogram, as in Prometheus.
struct Histogram {
  // One bucket of a Histogram.
  struct Bucket {
    // The greatest value that it counts.
    double upper_bound;
    // How many values are no greater than the bound.
    uint64_t count;
  };

  // Estimates a quantile, such as 0.99, from the buckets.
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
  // These count the calls that have ended. `errors` includes `timeouts` and `cancellations`.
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
  // The time that each interpreter has been busy.
  std::vector<double> busy_seconds;
  // From a call's submission to its end, in seconds.
  Histogram latency;
  // Interpreters that were replaced because they were stuck or killed.
  uint64_t replacements = 0;
  // Interpreters that have left the pool but could not be unloaded, and so still take memory.
  uint64_t kept_interpreters = 0;
  // Empty, or why the process should be restarted: the GPU's context has failed, or an interpreter
  // could not be replaced.
  std::string failure;
};

// Statistics of one object's calls that have ended.
struct ObjectStats {
  // These count the calls, and those of them that failed.
  uint64_t calls = 0;
  uint64_t failed = 0;
  // How long each call waited for an interpreter.
  Histogram wait_seconds;
  // How long each call ran.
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
