// What the build links into a program for the runtime to find. Generated code fills this in before
// any static constructor runs.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace torch_deploy::internal {

struct Registry {
  static Registry& Get();

  // The bytes of each embedded_interpreter, by its suffix.
  std::map<std::string, std::string_view> payloads;
  // What a deploy_binary knows of its py_deps; see Manifest.
  std::string program_manifest;
};

}  // namespace torch_deploy::internal
