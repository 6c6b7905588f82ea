// Which blocks of the program's allocator belong to which namespace. They stay ordinary blocks, so
// jemalloc or a sanitizer serves them as usual.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "interpreter/loader/ending/remnant.h"

namespace torch_deploy::loader {

class Heap {
 public:
  // How a block must be freed.
  enum Kind : uint8_t { kMalloc = 1, kNew, kNewArray };

  // Notes a new block, if it is not null, and returns it.
  void* Add(void* block, Kind kind) {
    const auto address = reinterpret_cast<uintptr_t>(block);
    Region* region = FirstRegion(address);
    while (region && region->owner.load(std::memory_order_relaxed) != this) region = region->next;
    if (!region && !(region = AddRegion(address))) return block;
    region->MarkOf(address).store(kind | PlaceOf(address), std::memory_order_relaxed);
    return block;
  }

  // Before any block is freed, by anybody. Returns false if it must not be freed after all, as its
  // heap is frozen.
  static bool Remove(void* block, bool may_refuse = true) {
    const auto address = reinterpret_cast<uintptr_t>(block);
    for (Region* region = FirstRegion(address); region; region = region->next) {
      if (!region->Has(address)) continue;
      if (may_refuse && region->is_frozen.load(std::memory_order_relaxed)) return false;
      region->MarkOf(address).store(0, std::memory_order_relaxed);
      break;
    }
    return true;
  }

  // Whether one of its blocks starts there.
  bool HasBlockAt(uintptr_t address) const;
  // While it is frozen, a block that is freed stays until Clear().
  void SetFrozen(bool is_frozen);
  // Frees every block, but returns those that overlap `in_use`. Nobody may be using the others.
  std::vector<Remnant> Clear(const Ranges& in_use);

 private:
  // The size of one of glibc's arenas, which mostly serves one thread.
  static constexpr size_t kRegionSize = 64 << 20;
  static constexpr size_t kRegionCount = (size_t{1} << 47) / kRegionSize;
  // The size of glibc's smallest block. Where another allocator starts two blocks in one cell, the
  // older loses its mark, and is merely not freed.
  static constexpr size_t kCellSize = 32;
  static constexpr size_t kCellCount = kRegionSize / kCellSize;
  static constexpr uint8_t kKindMask = 3;

  // One heap's blocks in one part of the address space. A cell has a whole byte, so that threads
  // need no atomic instruction: 0, or the block's kind and its place in the cell.
  struct Region {
    std::atomic<uint8_t>& MarkOf(uintptr_t address) {
      return marks[address % kRegionSize / kCellSize];
    }
    bool Has(uintptr_t address) {
      const uint8_t mark = MarkOf(address).load(std::memory_order_relaxed);
      return mark && (mark & ~kKindMask) == PlaceOf(address);
    }

    // Null once that heap has been cleared, and then another takes the region over.
    std::atomic<Heap*> owner;
    Region* const next;
    std::atomic<uint8_t>* const marks;
    const uintptr_t start;
    std::atomic<bool> is_frozen = false;
  };

  static uint8_t PlaceOf(uintptr_t address) { return address % kCellSize << 2; }
  static Region* FirstRegion(uintptr_t address) {
    const size_t index = address / kRegionSize;
    return index < kRegionCount ? directory_[index].load(std::memory_order_acquire) : nullptr;
  }
  Region* AddRegion(uintptr_t address);

  // Lists that only grow, so they are read with no lock.
  static std::atomic<Region*> directory_[kRegionCount];
  std::vector<Region*> regions_;
};

}  // namespace torch_deploy::loader
