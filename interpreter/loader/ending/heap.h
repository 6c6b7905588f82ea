// Which blocks of the program's allocator belong to which namespace. They stay ordinary blocks, so
// jemalloc or a sanitizer serves them as usual.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <vector>

#include "interpreter/loader/ending/arenas.h"
#include "interpreter/loader/ending/remnant.h"

namespace torch_deploy::loader {

class Heap {
 public:
  // How a block must be freed.
  enum Kind : uint8_t { kMalloc, kNew, kNewArray };

  // Notes a new block, if it is not null, and returns it.
  [[gnu::always_inline]] void* Add(void* block, Kind kind) {
    const auto address = reinterpret_cast<uintptr_t>(block);
    Region* region = FirstRegion(address);
    while (region && !region->IsFor(this, kind)) region = region->next;
    if (!region && !(region = AddRegion(address, kind))) return block;
    if (!region->IsMarked(address)) region->Flip(address);
    return block;
  }

  // Before any block is freed, by anybody. Returns false if it must not be freed after all, as its
  // heap is frozen.
  [[gnu::always_inline]] static bool Remove(void* block, bool may_refuse = true) {
    const auto address = reinterpret_cast<uintptr_t>(block);
    for (Region* region = FirstRegion(address); region; region = region->next) {
      const Heap* const owner = region->OwnerOf(address);
      if (!owner) continue;
      if (may_refuse && owner->is_frozen_.load(std::memory_order_relaxed)) return false;
      region->Flip(address);
      break;
    }
    return true;
  }

  // Whether one of its blocks starts there.
  bool HasBlockAt(uintptr_t address) const;
  // While it is frozen, a block that is freed stays until Clear().
  void SetFrozen(bool is_frozen) { is_frozen_ = is_frozen; }
  // Frees every block, but returns those that overlap `in_use`. Nobody may be using the others.
  std::vector<Remnant> Clear(const Ranges& in_use);

 private:
  static constexpr size_t kRegionCount = (size_t{1} << 48) / kRegionSize;
  // malloc's alignment. Another allocator's smallest blocks may have less, and are never freed.
  static constexpr size_t kCellSize = 16;
  static constexpr size_t kBytesPerWord = 64 * kCellSize;
  static constexpr size_t kWordCount = kRegionSize / kBytesPerWord;
  static constexpr size_t kMapsSize = 2 * kWordCount * sizeof(uint64_t);

  // One heap's blocks of one kind in one region, which mostly serves one thread.
  //
  // It has two maps, each with a bit for each cell, and a block starts where they differ. Only the
  // region's first thread writes the first map, so that thread needs no atomic instruction.
  struct Region {
    using Word = std::atomic<uint64_t>;

    static size_t IndexOf(uintptr_t address) { return address % kRegionSize / kBytesPerWord; }
    static uint64_t BitOf(uintptr_t address) {
      return uint64_t{address % kCellSize == 0} << address % kBytesPerWord / kCellSize;
    }

    bool IsFor(const Heap* heap, Kind wanted) const { return owner == heap && kind == wanted; }
    uint64_t MarksAt(size_t index) const { return maps[index] ^ maps[kWordCount + index]; }
    bool IsMarked(uintptr_t address) const { return MarksAt(IndexOf(address)) & BitOf(address); }
    // Null if no block starts there. The maps are wiped, one after the other, between two owners.
    const Heap* OwnerOf(uintptr_t address) const {
      const Heap* const heap = owner;
      return heap && IsMarked(address) && owner == heap ? heap : nullptr;
    }
    void Flip(uintptr_t address) {
      if (ThisThreadsAddress() == first_thread) {
        Word& word = maps[IndexOf(address)];
        word.store(word ^ BitOf(address), std::memory_order_relaxed);
      } else {
        maps[kWordCount + IndexOf(address)] ^= BitOf(address);
      }
    }

    Region* const next;
    Word* const maps;
    const uintptr_t start;
    // Null once that heap has been cleared, and then another takes the region over.
    std::atomic<const Heap*> owner = nullptr;
    Kind kind = kMalloc;
    uintptr_t first_thread = 0;
  };

  // No two living threads have the same. Older compilers lack the form that needs no call.
  static uintptr_t ThisThreadsAddress() {
#if __GNUC__ >= 11 || __clang_major__ >= 14
    return reinterpret_cast<uintptr_t>(__builtin_thread_pointer());
#else
    return pthread_self();
#endif
  }
  static Region* FirstRegion(uintptr_t address) {
    const size_t index = address / kRegionSize;
    return index < kRegionCount ? directory_[index].load() : nullptr;
  }
  Region* AddRegion(uintptr_t address, Kind kind);

  // Lists that only grow, so they are read with no lock.
  static std::atomic<Region*> directory_[kRegionCount];
  std::vector<Region*> regions_;
  Arenas arenas_;
  std::atomic<bool> is_frozen_ = false;
};

}  // namespace torch_deploy::loader
