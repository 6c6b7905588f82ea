// Where Python gets the memory for its small objects and its frames. The system's calls that it
// would make for them lock an address space that all interpreters share.
#include <Python.h>
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>

namespace torch_deploy::guest {
namespace {

constexpr size_t kStackPieceSize = 16 << 10;
constexpr size_t kArenaSize = 1 << 20;
constexpr size_t kHugePageSize = 2 << 20;
constexpr size_t kRegionSize = 64 << 20;

PyObjectArenaAllocator original;
// Python frees a piece whenever its stack shrinks past a boundary, and not always under the GIL.
std::array<std::atomic<void*>, 4> spare_pieces;

// Arenas lie side by side in huge pages, which spares page faults and misses of the TLB. Each can
// still be unmapped by itself.
void* AllocateArena() {
  static std::mutex mutex;
  static uintptr_t next, end;
  const std::lock_guard lock(mutex);
  if (next == end) {
    void* region = original.alloc(original.ctx, kRegionSize + kHugePageSize);
    if (!region) return nullptr;
    madvise(region, kRegionSize + kHugePageSize, MADV_HUGEPAGE);
    next = (reinterpret_cast<uintptr_t>(region) + kHugePageSize - 1) & ~(kHugePageSize - 1);
    end = next + kRegionSize;
  }
  next += kArenaSize;
  return reinterpret_cast<void*>(next - kArenaSize);
}

void* Allocate(void*, size_t size) {
  if (size == kArenaSize) return AllocateArena();
  for (auto& spare : spare_pieces) {
    if (void* piece = size == kStackPieceSize ? spare.exchange(nullptr) : nullptr) return piece;
  }
  return original.alloc(original.ctx, size);
}

void Free(void*, void* memory, size_t size) {
  for (auto& spare : spare_pieces) {
    void* empty = nullptr;
    if (size == kStackPieceSize && spare.compare_exchange_strong(empty, memory)) return;
  }
  original.free(original.ctx, memory, size);
}

// The payload is loaded after its libpython, and before that starts.
[[gnu::constructor]] void Install() {
  PyObject_GetArenaAllocator(&original);
  PyObjectArenaAllocator ours{nullptr, Allocate, Free};
  PyObject_SetArenaAllocator(&ours);
}

}  // namespace
}  // namespace torch_deploy::guest
