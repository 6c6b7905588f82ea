// Searches abi.h's list of files, for the host and the guest.
#pragma once

#include <algorithm>
#include <optional>
#include <string_view>

#include "interpreter/abi.h"

namespace torch_deploy {

inline std::string_view View(TdBytes bytes) { return {bytes.data, bytes.size}; }

struct PackedFiles {
  // The first whose name does not sort before `name`.
  const TdFile* FirstFrom(std::string_view name) const {
    return std::partition_point(begin, end,
                                [&](const TdFile& file) { return View(file.name) < name; });
  }

  std::optional<std::string_view> Find(std::string_view name) const {
    const TdFile* file = FirstFrom(name);
    if (file == end || View(file->name) != name) return std::nullopt;
    return View(file->contents);
  }

  const TdFile* begin;
  const TdFile* end;
};

}  // namespace torch_deploy
