// Giving anything back to the driver waits for the whole device, which would fail a capture.
#pragma once

#include <string>

#include "interpreter/loader/ending/remnant.h"

namespace torch_deploy::internal {

// While it lives, no interpreter captures a graph.
class NoCaptures {
 public:
  NoCaptures();
  NoCaptures(const NoCaptures&) = delete;
  ~NoCaptures();

 private:
  const std::string name_;
};

// The same memory of a GPU, freed on a thread of its own and between captures.
loader::Remnant FreedBetweenCaptures(loader::Remnant memory);

}  // namespace torch_deploy::internal
