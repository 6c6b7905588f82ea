#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "interpreter/host/scheduling/latch.h"
#include "torch_deploy/error.h"

namespace torch_deploy::internal {

// A job on another thread, which its waiter may give up on.
struct Errand {
  void Run(const std::function<void()>& job) {
    try {
      job();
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

using Errands = std::vector<std::shared_ptr<Errand>>;

// Waits for them all.
inline std::optional<Error> FirstError(const Errands& errands) {
  std::optional<Error> first;
  for (const auto& errand : errands) {
    errand->done.WaitUntil();
    if (!first) first = errand->error;
  }
  return first;
}

}  // namespace torch_deploy::internal
