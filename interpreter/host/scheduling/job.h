#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "interpreter/host/interpreters/process.h"
#include "interpreter/host/scheduling/latch.h"
#include "torch_deploy/error.h"

namespace torch_deploy::internal {

// Work on another thread, which its waiter may give up on.
struct Job {
  // What `function` holds, such as an object's last reference, is dropped before the waiter wakes.
  void Run(std::function<void()> function) {
    try {
      std::exchange(function, nullptr)();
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

// Runs `function` on a new thread.
inline std::shared_ptr<Job> StartJob(std::function<void()> function) {
  auto job = std::make_shared<Job>();
  const auto given = std::make_shared<std::function<void()>>(std::move(function));
  RunAside([job, given] { job->Run(std::exchange(*given, nullptr)); });
  return job;
}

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
