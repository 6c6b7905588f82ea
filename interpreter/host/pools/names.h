#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "interpreter/host/values/remote.h"

namespace torch_deploy::internal {

// The "module:name"s that have been looked up in one pool.
class Names {
 public:
  // Whether the name is known to lead somewhere.
  bool IsFound(const std::string& name);
  void NoteFound(const std::string& name);
  void ForgetFound();

  // The name's module is in use for as long as `user` lives.
  void NoteUse(const std::string& name, const std::shared_ptr<Remote>& user);
  std::vector<std::string> ModulesInUse();

 private:
  std::mutex mutex_;
  std::set<std::string> found_;
  std::map<std::string, std::vector<std::weak_ptr<Remote>>> users_;
};

}  // namespace torch_deploy::internal
