#include "interpreter/loader/ending/heap.h"

#include <malloc.h>
#include <sys/mman.h>

#include <utility>

#include "interpreter/loader/elf/pages.h"
#include "interpreter/loader/ending/allocation.h"
#include "interpreter/loader/ending/holdings.h"

namespace torch_deploy::loader {
namespace {

// A shared weight's block has a file mapped over it, which must not stay in the allocator's arena.
// Other pages are given back too, since glibc would keep those at the top of a thread's arena.
void DetachFile(void* block, size_t size) {
  if (size < kPageSize || reinterpret_cast<uintptr_t>(block) % kPageSize != 0) return;
  if (madvise(block, PageDown(size), MADV_FREE) == 0) {  // It fails for a file's pages.
    madvise(block, PageDown(size), MADV_DONTNEED);
    return;
  }
  // With the flags of glibc's arenas, so that the kernel joins the mappings again.
  constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED;
  mmap(block, PageDown(size), PROT_READ | PROT_WRITE, kFlags, -1, 0);
}

}  // namespace

std::atomic<Heap::Region*> Heap::directory_[kRegionCount];

Heap::Region* Heap::AddRegion(uintptr_t address) {
  if (!address || address / kRegionSize >= kRegionCount) return nullptr;
  const auto lock = LockHoldings();
  Region* unowned = nullptr;
  for (Region* region = FirstRegion(address); region; region = region->next) {
    if (region->owner == this) return region;
    if (!region->owner) unowned = region;
  }
  if (!unowned) {
    void* marks = mmap(nullptr, kCellCount, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (marks == MAP_FAILED) return nullptr;
    madvise(marks, kCellCount, MADV_NOHUGEPAGE);
    unowned = new Region{nullptr, FirstRegion(address), static_cast<std::atomic<uint8_t>*>(marks),
                         address - address % kRegionSize};
    directory_[address / kRegionSize] = unowned;
  }
  unowned->owner = this;
  return regions_.emplace_back(unowned);
}

bool Heap::HasBlockAt(uintptr_t address) const {
  Region* region = FirstRegion(address);
  while (region && region->owner != this) region = region->next;
  return region && region->Has(address);
}

void Heap::SetFrozen(bool is_frozen) {
  const auto lock = LockHoldings();
  for (Region* region : regions_) region->is_frozen = is_frozen;
}

std::vector<Remnant> Heap::Clear(const Ranges& in_use) {
  std::vector<Remnant> remnants;
  for (Region* region : (LockHoldings(), std::exchange(regions_, {}))) {
    for (size_t cell = 0; cell < kCellCount; ++cell) {
      if (!region->marks[cell].load(std::memory_order_relaxed)) continue;
      const uint8_t mark = region->marks[cell].exchange(0);
      const uintptr_t address = region->start + cell * kCellSize + (mark >> 2);
      void* const block = reinterpret_cast<void*>(address);
      const size_t size = malloc_usable_size(block);
      const auto release = [size, kind = static_cast<Kind>(mark & kKindMask)](void* block) {
        DetachFile(block, size);
        DeallocatorOf(kind)(block);
      };
      if (const Range range{address, address + size}; in_use.Overlaps(range)) {
        remnants.push_back({range, {block, release}});
      } else {
        release(block);
      }
    }
    madvise(region->marks, kCellCount, MADV_DONTNEED);
    region->is_frozen = false;
    region->owner = nullptr;
  }
  return remnants;
}

}  // namespace torch_deploy::loader
