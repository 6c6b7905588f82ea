#include "interpreter/loader/ending/heap.h"

#include <malloc.h>
#include <sys/mman.h>

#include <algorithm>
#include <utility>

#include "interpreter/loader/ending/allocation.h"
#include "interpreter/loader/ending/holdings.h"

namespace torch_deploy::loader {

std::atomic<Heap::Region*> Heap::directory_[kRegionCount];

Heap::Region* Heap::AddRegion(uintptr_t address, Kind kind) {
  if (!address || address / kRegionSize >= kRegionCount) return nullptr;
  const auto lock = LockHoldings();
  Region* unowned = nullptr;
  for (Region* region = FirstRegion(address); region; region = region->next) {
    if (region->IsFor(this, kind)) return region;
    if (!region->owner) unowned = region;
  }
  if (!unowned) {
    void* maps = mmap(nullptr, kMapsSize, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (maps == MAP_FAILED) return nullptr;
    madvise(maps, kMapsSize, MADV_NOHUGEPAGE);
    unowned = new Region{FirstRegion(address), static_cast<Region::Word*>(maps),
                         address - address % kRegionSize};
    directory_[address / kRegionSize] = unowned;
  }
  unowned->kind = kind;
  unowned->first_thread = ThisThreadsAddress();
  unowned->owner = this;
  arenas_.AddThisThreads();
  return regions_.emplace_back(unowned);
}

bool Heap::HasBlockAt(uintptr_t address) const {
  Region* region = FirstRegion(address);
  while (region && region->OwnerOf(address) != this) region = region->next;
  return region;
}

std::vector<Remnant> Heap::Clear(const Ranges& in_use) {
  const std::vector<Region*> regions = (LockHoldings(), std::exchange(regions_, {}));
  arenas_.TakeTops([&](uintptr_t address) {
    return std::any_of(regions.begin(), regions.end(),
                       [&](const Region* each) { return address - each->start < kRegionSize; });
  });
  std::vector<Remnant> remnants;
  for (Region* region : regions) {
    for (size_t index = 0; index < kWordCount; ++index) {
      while (const uint64_t marks = region->MarksAt(index)) {
        const uintptr_t address =
            region->start + index * kBytesPerWord + __builtin_ctzll(marks) * kCellSize;
        region->Flip(address);
        void* const block = reinterpret_cast<void*>(address);
        const size_t size = malloc_usable_size(block);
        const auto release = [size, kind = region->kind](void* block) {
          DiscardPages(block, size);
          DeallocatorOf(kind)(block);
        };
        if (const Range range{address, address + size}; in_use.Overlaps(range)) {
          remnants.push_back({range, {block, release}});
        } else {
          release(block);
        }
      }
    }
    const auto lock = LockHoldings();
    region->owner = nullptr;
    madvise(region->maps, kMapsSize, MADV_DONTNEED);
  }
  arenas_.Trim();
  return remnants;
}

}  // namespace torch_deploy::loader
