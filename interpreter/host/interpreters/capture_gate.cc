#include "interpreter/host/interpreters/capture_gate.h"

#include <chrono>
#include <condition_variable>
#include <mutex>

namespace torch_deploy::internal {
namespace {

constexpr auto kPatience = std::chrono::minutes(1);

struct Gate {
  std::mutex mutex;
  std::condition_variable changed;
  // A capture counts from when it asks, so that a stream of waits cannot keep it out.
  int captures = 0;
  int waits = 0;
};

}  // namespace

bool PassCaptureGate(std::string_view step) {
  static Gate& gate = *new Gate;
  std::unique_lock lock(gate.mutex);
  if (step == "begin_wait") {
    const bool may_begin = gate.changed.wait_for(lock, kPatience, [] { return !gate.captures; });
    gate.waits += may_begin;
    return may_begin;
  }
  if (step == "begin_capture") {
    ++gate.captures;
    if (gate.changed.wait_for(lock, kPatience, [] { return !gate.waits; })) return true;
  }
  --(step == "end_wait" ? gate.waits : gate.captures);
  gate.changed.notify_all();
  return step != "begin_capture";
}

}  // namespace torch_deploy::internal
