#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "interpreter/abi.h"
#include "interpreter/host/payload/manifest.h"
#include "interpreter/packed_files.h"

namespace torch_deploy::internal {

// An embedded_interpreter in this program: a shared library, with Python's files in a section.
class Payload {
 public:
  // The linked one of this variant. If that is empty, TORCH_DEPLOY_VARIANT names it, or else it is
  // the best. Throws if there is none, and touches no other one's bytes.
  static const Payload& Find(const std::string& variant);

  std::string_view library() const { return library_; }
  // Sorted by name.
  const std::vector<TdFile>& files() const { return files_; }
  std::optional<std::string_view> File(std::string_view name) const;
  const Manifest& manifest() const { return manifest_; }

 private:
  explicit Payload(std::string_view library);

  std::string_view library_;
  std::vector<TdFile> files_;
  Manifest manifest_{""};
};

}  // namespace torch_deploy::internal
