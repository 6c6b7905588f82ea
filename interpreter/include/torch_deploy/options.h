#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "torch_deploy/error.h"

namespace torch_deploy {

// The clock of all deadlines and durations.
using Clock = std::chrono::steady_clock;

// A record of an interpreter's logging module.
struct LogRecord {
  // The index of the interpreter that logged it.
  int interpreter;
  // As in Python's logging: 20 is INFO, 30 WARNING, 40 ERROR.
  int level;
  // The logger's name.
  std::string logger;
  // The text, followed by the exception's traceback if there is one.
  std::string message;
  // The exception that was logged, if any.
  std::optional<Error> exception = {};
  // The record's `extra` fields, as a JSON object. Other values appear as their repr.
  std::string extra = "{}";
};

// How a pool starts its interpreters.
struct PoolOptions {
  // How many to start. Each has its own GIL, and one thread that runs all its calls.
  int interpreters = 1;
  // Devices such as "cpu" or "cuda:1", assigned to the interpreters round-robin. The default is
  // "cuda:0" if the variant supports GPUs and the machine has one, and otherwise "cpu".
  std::vector<std::string> devices;
  // torch.set_num_threads in each interpreter. 0 leaves torch's own choice: every core.
  int intra_op_threads = 1;
  // Runs calls, but not factories, under torch.inference_mode().
  bool inference_mode = false;
  // How many calls may wait for an interpreter. Further calls throw. By default there is no limit.
  std::optional<size_t> queue_limit;
  // Folders that come first in each interpreter's sys.path.
  std::vector<std::string> python_paths;
  // site-packages folders, in place of those that the program was built with. By default those
  // of the variable TORCH_DEPLOY_PACKAGES, with ":" between them.
  std::vector<std::string> packages;
  // Shell patterns for more libraries that all interpreters share, such as "libmy_blas.so*".
  std::vector<std::string> shared_libraries;
  // The linked variant to run, such as "cpu". By default the first of all, cuda, rocm and cpu.
  std::string variant;
  // Gets the records of Python's logging module, from INFO up, on any thread.
  std::function<void(const LogRecord&)> log_sink;
  // Lets torch choose cuDNN's attention. It is off by default, because it blocks the other
  // interpreters' kernel launches.
  bool cudnn_attention = false;
  // The value for CUDA_DEVICE_MAX_CONNECTIONS, from 1 to 32. It applies only if the variable is
  // unset and this pool is the first to use CUDA. 0 keeps CUDA's default of 8.
  int cuda_connections = 32;
  // Saves memory in each interpreter, by not importing the parts of torch that only tracing needs
  // until they are used.
  bool save_memory = false;
  // Replaces an interpreter that is still busy this long after a deadline or a cancellation.
  std::optional<Clock::duration> stuck_after;
  // An interpreter that has run this many calls ends, and a new one takes its place.
  std::optional<uint64_t> max_tasks_per_child;
};

// The options of one call.
struct CallOptions {
  // Options with a deadline `limit` from now.
  static CallOptions timeout(Clock::duration limit) { return {Clock::now() + limit, {}}; }

  // The call fails at this time, whether it is waiting or running.
  std::optional<Clock::time_point> deadline;
  // Your cudaStream_t. The call's kernels wait for the work that is queued on it, and work that you
  // queue after the call waits for them. It must outlive the results. If unset, the call's kernels
  // wait for the default stream, and have finished when the call returns.
  std::optional<void*> stream;
  // Among the calls that wait, those with a higher number go first.
  int priority = 0;
};

// With kParameters, the factories run one after another, and equal parameters become one copy.
enum class Share { kNothing, kParameters };

// The options of Pool::replicate.
struct ReplicateOptions {
  // What the replicas share.
  Share share = Share::kNothing;
  // On a GPU, the outermost torch.nn.Modules of each replica replay their forward as CUDA graphs.
  bool cuda_graphs = false;
  // How many of the object's streams and coroutines may be under way at once in one interpreter.
  int concurrency = 1;
  // The indexes of the interpreters that hold it. If empty, all do.
  std::vector<int> interpreters = {};
};

// Names an argument or a result.
using PositionOrName = std::variant<int, std::string>;

// Lets calls of different lengths share a batch, by padding dimension 1 of their tensors.
struct Pad {
  // An end of dimension 1.
  enum class Side { kRight, kLeft };

  // The arguments to pad, each with the value that it is padded with.
  std::map<PositionOrName, double> fill;
  // Where the padding goes.
  Side side = Side::kRight;
  // The results to cut back to each caller's length. A result that is one tensor has position 0.
  std::vector<PositionOrName> trim = {};
};

// The options of Replicated::batched.
struct BatchOptions {
  // The most calls in one batch.
  size_t max_batch = 8;
  // How long the first call of a batch waits for others, if an interpreter is idle.
  Clock::duration max_wait = std::chrono::milliseconds(2);
  // The arguments that hold rows, by position or name. The others are options, and calls whose
  // options differ run apart. By default every tensor holds rows, or else the only list.
  std::vector<PositionOrName> batch_args = {};
  // If a batch raises, runs each of its calls again alone. Otherwise they all fail.
  bool retry_alone = false;
  // The most rows in one batch. A single call with more rows runs alone.
  std::optional<size_t> max_rows = {};
  // Lets calls of different lengths share a batch. To check the padding, a few calls also run
  // alone, so the function must be safe to repeat.
  std::optional<Pad> pad = {};
};

}  // namespace torch_deploy
