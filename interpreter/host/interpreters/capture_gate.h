// CUDA fails both a graph capture and a wait for the whole device if the two overlap, whichever
// threads they are on. This keeps them apart, for all the pools of the process.
#pragma once

#include <string_view>

namespace torch_deploy::internal {

// `step` is "begin_capture", "end_capture", "begin_wait" or "end_wait". To begin, it waits for
// those of the other kind to end, and returns false if they do not within a minute.
bool PassCaptureGate(std::string_view step);

}  // namespace torch_deploy::internal
