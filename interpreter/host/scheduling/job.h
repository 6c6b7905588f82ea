#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "interpreter/host/scheduling/latch.h"
#include "torch_deploy/error.h"

namespace torch_deploy::internal {

// Work on another thread, which its waiter may give up on.
struct Job {
  void Run(const std::function<void()>& function) {
    try {
      function();
    } catch (const Error& thrown) {
      error = thrown;
    } catch (const std::exception& thrown) {
      error = Error(Error::Kind::kSetup, thrown.what());
    }
    RunAll(done.Set());
  }

  Latch done;
  std::optional<Error> error;
};

using Jobs = std::vector<std::shared_ptr<Job>>;

// Waits for them all.
inline std::optional<Error> FirstError(const Jobs& jobs) {
  std::optional<Error> first;
  for (const auto& job : jobs) {
    job->done.WaitUntil();
    if (!first) first = job->error;
  }
  return first;
}

}  // namespace torch_deploy::internal
