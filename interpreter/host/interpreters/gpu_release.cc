#include "interpreter/host/interpreters/gpu_release.h"

#include <system_error>

#include "interpreter/host/interpreters/capture_gate.h"
#include "interpreter/host/interpreters/process.h"

namespace torch_deploy::internal {

NoCaptures::NoCaptures() : name_("release " + std::to_string(reinterpret_cast<uintptr_t>(this))) {
  EnterCaptureGate(GateUser::kWait, name_);
}

NoCaptures::~NoCaptures() { LeaveCaptureGate(name_); }

loader::Remnant FreedBetweenCaptures(loader::Remnant memory) {
  const auto release = [process = ThisProcess()](std::shared_ptr<void>* owner) {
    // A forked child cannot use its parent's driver, and an exiting process may have closed it.
    if (ThisProcess() != process || IsExiting()) return;
    try {
      RunAside([owner] {
        const NoCaptures scope;
        delete owner;
      });
    } catch (const std::system_error&) {  // With no thread to be had, the memory stays.
    }
  };
  return {memory.range, {new std::shared_ptr<void>(std::move(memory.owner)), release}};
}

}  // namespace torch_deploy::internal
