#include "interpreter/host/interpreters/capture_gate.h"

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <set>

namespace torch_deploy::internal {
namespace {

constexpr auto kPatience = std::chrono::minutes(1);

struct Gate {
  std::mutex mutex;
  std::condition_variable changed;
  // A capture counts from when it asks, so that a stream of waits cannot keep it out.
  std::set<std::string> captures;
  std::set<std::string> waits;
};

Gate& TheGate() {
  static Gate& gate = *new Gate;
  return gate;
}

}  // namespace

bool EnterCaptureGate(GateUser kind, const std::string& name) {
  Gate& gate = TheGate();
  std::unique_lock lock(gate.mutex);
  if (kind == GateUser::kCapture) gate.captures.insert(name);
  const std::set<std::string>& others = kind == GateUser::kCapture ? gate.waits : gate.captures;
  const bool has_entered = gate.changed.wait_for(lock, kPatience, [&] { return others.empty(); });
  if (has_entered && kind == GateUser::kWait) gate.waits.insert(name);
  return has_entered;
}

void LeaveCaptureGate(const std::string& name) {
  Gate& gate = TheGate();
  const std::lock_guard lock(gate.mutex);
  gate.captures.erase(name);
  gate.waits.erase(name);
  gate.changed.notify_all();
}

}  // namespace torch_deploy::internal
