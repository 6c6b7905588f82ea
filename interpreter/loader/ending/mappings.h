#pragma once

#include <atomic>
#include <map>
#include <vector>

#include "interpreter/loader/ending/remnant.h"
#include "interpreter/loader/libc_overrides/caller.h"

namespace torch_deploy::loader {

// The address space that a namespace's libraries have taken with mmap. Mapping over a range that
// is in use does not change whose it is.
class Mappings {
 public:
  void Add(Range range);
  // Returns whether any of it was here.
  bool Remove(Range range);

  // While it is frozen, pages that are unmapped stay until Clear().
  void SetFrozen(bool is_frozen) { is_frozen_ = is_frozen; }
  bool is_frozen() const { return is_frozen_; }
  // Unmaps everything, but returns the pages that overlap `in_use`.
  std::vector<Remnant> Clear(const Ranges& in_use);

 private:
  std::map<uintptr_t, uintptr_t> ends_;  // by start
  std::atomic<bool> is_frozen_ = false;
};

// For mmap, munmap and mremap.
void TrackMappings(Replacements& replacements);

}  // namespace torch_deploy::loader
