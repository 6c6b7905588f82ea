// What the build links into a program for the runtime to find. Generated code fills this in before
// any static constructor runs.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

namespace torch_deploy::internal {

struct Registry {
  static Registry& Get();

  void AddPayload(const char* variant, const char* target, const char* start, const char* end);

  // The bytes of each embedded_interpreter, by its variant.
  std::map<std::string, std::string_view> payloads;
  // The targets that brought each variant. Shared libraries can bring one twice.
  std::map<std::string, std::set<std::string>> targets;
  // What a deploy_binary knows of its py_deps; see Manifest.
  std::string program_manifest;
};

}  // namespace torch_deploy::internal
