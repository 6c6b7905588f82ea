#pragma once

#include <optional>
#include <string>

namespace torch_deploy::loader {

// The path that /etc/ld.so.cache has for an x86-64 library.
std::optional<std::string> FindInSystemCache(const std::string& name);

}  // namespace torch_deploy::loader
