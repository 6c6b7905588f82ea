#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace torch_deploy::internal {

// Lines of "key=value", which rules/private/python_context.bzl writes. A key may repeat.
class Manifest {
 public:
  explicit Manifest(std::string_view text) : text_(text) {}

  std::vector<std::string> All(std::string_view key) const {
    std::vector<std::string> values;
    for (std::string_view rest = text_; !rest.empty();) {
      const std::string_view line = rest.substr(0, rest.find('\n'));
      rest.remove_prefix(std::min(rest.size(), line.size() + 1));
      if (line.substr(0, line.find('=')) == key && line.size() > key.size()) {
        values.emplace_back(line.substr(key.size() + 1));
      }
    }
    return values;
  }

  // Empty if there is none.
  std::string First(std::string_view key) const {
    const std::vector<std::string> values = All(key);
    return values.empty() ? "" : values.front();
  }

 private:
  std::string_view text_;
};

}  // namespace torch_deploy::internal
