#pragma once

namespace torch_deploy::internal {

// Grows this thread's malloc arena to the size that importing torch needs, in few steps. The room
// takes no memory until it is used.
void ReserveHeap();

}  // namespace torch_deploy::internal
