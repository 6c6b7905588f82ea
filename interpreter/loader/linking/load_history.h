#pragma once

#include <map>
#include <optional>
#include <vector>

#include "interpreter/loader/elf/descriptor.h"
#include "interpreter/loader/linking/relocation_record.h"

namespace torch_deploy::loader {

// What the first instance of a library leaves for later ones.
struct Precedent {
  RelocationRecord relocations;
  // See Shadow::ShareSymbols.
  std::optional<Descriptor> symbols;
};

// A series of loads. Namespaces that have made the same ones find the same symbols in the same
// places. Use under LoaderMutex().
struct LoadHistory {
  using Description = std::vector<const void*>;

  static LoadHistory& Empty() {
    static LoadHistory& empty = *new LoadHistory;
    return empty;
  }

  // One for each library of the latest load. Set once, by the first namespace to get here.
  std::optional<std::vector<Precedent>> precedents;
  // Once RTLD_NOW has found every symbol of that load, others can bind lazily, which is quicker.
  bool has_all_symbols = false;
  std::map<Description, LoadHistory> next;
};

}  // namespace torch_deploy::loader
