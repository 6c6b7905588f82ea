// CUDA fails both a graph capture and a wait for the whole device if the two overlap, whichever
// threads they are on. This keeps them apart, for all the pools of the process.
#pragma once

#include <string>

namespace torch_deploy::internal {

enum class GateUser { kCapture, kWait };

// Waits for those of the other kind to leave. Returns false if they do not within a minute.
bool EnterCaptureGate(GateUser kind, const std::string& name);
// Does nothing if `name` is not inside.
void LeaveCaptureGate(const std::string& name);

}  // namespace torch_deploy::internal
