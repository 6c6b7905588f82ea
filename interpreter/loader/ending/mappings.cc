#include "interpreter/loader/ending/mappings.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "interpreter/loader/elf/pages.h"
#include "interpreter/loader/linking/namespace.h"

namespace torch_deploy::loader {
namespace {

Range PagesAt(void* start, size_t size) {
  const auto address = reinterpret_cast<uintptr_t>(start);
  return {address, PageUp(address + size)};
}

void* Map(Caller caller, void* wanted, size_t size, int access, int flags, int file, off_t offset) {
  void* const start = mmap(wanted, size, access, flags, file, offset);
  if (start != MAP_FAILED && !(flags & MAP_FIXED)) {
    HoldingsOf(caller).mappings.Add(PagesAt(start, size));
  }
  return start;
}

// A range is forgotten first, as it may be another thread's as soon as it is free.
int Unmap(Caller caller, void* start, size_t size) {
  Mappings& mappings = HoldingsOf(caller).mappings;
  if (mappings.is_frozen()) return 0;
  mappings.Remove(PagesAt(start, size));
  return munmap(start, size);
}

void* Remap(Caller caller, void* old_start, size_t old_size, size_t size, int flags, void* wanted) {
  constexpr int kDontUnmap = 4;
  Mappings& mappings = HoldingsOf(caller).mappings;
  const Range old = PagesAt(old_start, old_size);
  const bool was_own = mappings.Remove(old);
  void* const start = mremap(old_start, old_size, size, flags, wanted);
  const int error = errno;
  if (was_own && (start == MAP_FAILED || flags & kDontUnmap)) mappings.Add(old);
  if (was_own && start != MAP_FAILED && !(flags & MREMAP_FIXED)) mappings.Add(PagesAt(start, size));
  errno = error;
  return start;
}

Remnant OwnerOf(Range pages) {
  const size_t size = pages.end - pages.start;
  return {pages, {reinterpret_cast<void*>(pages.start), [size](void* at) { munmap(at, size); }}};
}

}  // namespace

void Mappings::Add(Range range) {
  const auto lock = LockHoldings();
  ends_[range.start] = range.end;
}

bool Mappings::Remove(Range range) {
  const auto lock = LockHoldings();
  auto at = ends_.upper_bound(range.start);
  if (at != ends_.begin() && std::prev(at)->second > range.start) --at;
  bool was_here = false;
  while (at != ends_.end() && range.Overlaps({at->first, at->second})) {
    const auto [start, end] = *at;
    at = ends_.erase(at);
    if (start < range.start) ends_[start] = range.start;
    if (range.end < end) ends_[range.end] = end;
    was_here = true;
  }
  return was_here;
}

std::vector<Remnant> Mappings::Clear(const Ranges& in_use) {
  std::vector<Range> rounded;
  for (const Range& range : in_use.parts()) {
    rounded.push_back({PageDown(range.start), PageUp(range.end)});
  }
  const Ranges spared(std::move(rounded));
  auto next = spared.parts().begin();
  std::vector<Remnant> remnants;
  for (const auto& [first, end] : (LockHoldings(), std::exchange(ends_, {}))) {
    for (uintptr_t start = first; start < end;) {
      while (next != spared.parts().end() && next->end <= start) ++next;
      const bool is_last = next == spared.parts().end();
      const bool is_spared = !is_last && next->start <= start;
      const uintptr_t stop = is_last ? end : std::min(end, is_spared ? next->end : next->start);
      if (Remnant pages = OwnerOf({start, stop}); is_spared) remnants.push_back(std::move(pages));
      start = stop;
    }
  }
  return remnants;
}

void TrackMappings(Replacements& replacements) {
  replacements.insert({{"mmap", AddressOf(Map)},
                       {"mmap64", AddressOf(Map)},
                       {"mremap", AddressOf(Remap)},
                       {"munmap", AddressOf(Unmap)}});
}

}  // namespace torch_deploy::loader
