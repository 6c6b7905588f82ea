#include "interpreter/host/interpreters/heap.h"

#include <array>
#include <cstdlib>
#include <memory>

namespace torch_deploy::internal {
namespace {

// Below glibc's threshold for a mapping of its own.
constexpr size_t kStep = 120 << 10;
constexpr size_t kRoom = 76 << 20;

}  // namespace

// glibc grows a thread's arena a page at a time, with 15,000 calls of mprotect for `import torch`.
// Each locks the whole address space, and so stalls the interpreters that start alongside.
void ReserveHeap() {
  std::array<void* volatile, kRoom / kStep> steps;
  for (auto& step : steps) step = std::malloc(kStep);
  // This one stays, cut down, so that the arena does not shrink again while the thread lives.
  static thread_local std::unique_ptr<void, void (*)(void*)> last(nullptr, std::free);
  last.reset(std::realloc(std::malloc(kStep), 1));
  for (void* step : steps) std::free(step);
}

}  // namespace torch_deploy::internal
