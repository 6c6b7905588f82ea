// glibc gives each thread an arena, whose free space at the end is its top. malloc_trim() skips the
// tops, and once a large block has been freed, free() lets each keep up to 64 MiB. So an ended
// namespace would leave that much behind for each of its threads.
//
// The only way to give a top's pages back is to allocate them first. realloc() allocates in the
// arena of the block that it is given, so a few small blocks are kept in each arena as seeds.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <vector>

namespace torch_deploy::loader {

// An arena is made of aligned regions of this size.
constexpr size_t kRegionSize = 64 << 20;

// The arenas that a namespace has allocated in. With another allocator than glibc's, it has none.
class Arenas {
 public:
  Arenas();

  void AddThisThreads();
  // Allocates their tops, so that a block that is freed cannot join one. `was_used` says whether
  // the namespace has had blocks in the region of an address.
  void TakeTops(const std::function<bool(uintptr_t)>& was_used);
  // Gives the tops and all other free pages back to the system.
  void Trim();

 private:
  const bool is_glibcs_;
  // By the region that they lie in.
  std::map<uintptr_t, std::vector<void*>> blocks_;
};

// Gives back the whole pages of a block that is about to be freed.
void DiscardPages(void* block, size_t size);

}  // namespace torch_deploy::loader
