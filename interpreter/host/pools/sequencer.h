#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <set>

#include "interpreter/host/scheduling/scheduler.h"

namespace torch_deploy::internal {

// Something that all of a pool's interpreters are about to do.
struct Broadcast {
  enum class Kind { kCall, kUpdate, kFactory, kRestart };

  Kind kind;
  // The ids of the objects that an update changes or a factory reads. 0 stands for the modules.
  std::set<uint64_t> objects = {};
};

// Lets broadcasts run one after another, in the order of their arrival, so that every interpreter
// sees them in that order. Factories may take minutes, so they overlap with each other, and with
// whatever does not update what they read.
class Sequencer {
 public:
  explicit Sequencer(Scheduler& scheduler) : scheduler_(scheduler) {}

  // Waits for the earlier broadcasts. Later ones wait until the result is dropped. Throws.
  [[nodiscard]] std::shared_ptr<void> Begin(Broadcast broadcast,
                                            std::optional<Clock::time_point> deadline = {});

 private:
  struct Ticket {
    Broadcast broadcast;
    std::shared_ptr<Latch> ended;
  };

  Scheduler& scheduler_;
  std::mutex mutex_;
  std::list<Ticket> tickets_;
};

}  // namespace torch_deploy::internal
