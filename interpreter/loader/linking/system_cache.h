#pragma once

#include <optional>
#include <string>

namespace torch_deploy::loader {

// The path that /etc/ld.so.cache has for a library for this processor.
std::optional<std::string> FindInSystemCache(const std::string& name);

}  // namespace torch_deploy::loader
