#include "interpreter/host/pools/names.h"

#include <algorithm>

namespace torch_deploy::internal {
namespace {

void DropExpired(std::vector<std::weak_ptr<Remote>>& users) {
  const auto has_expired = [](const auto& user) { return user.expired(); };
  users.erase(std::remove_if(users.begin(), users.end(), has_expired), users.end());
}

}  // namespace

bool Names::IsFound(const std::string& name) {
  const std::lock_guard lock(mutex_);
  return found_.count(name);
}

void Names::NoteFound(const std::string& name) {
  const std::lock_guard lock(mutex_);
  found_.insert(name);
}

void Names::ForgetFound() {
  const std::lock_guard lock(mutex_);
  found_.clear();
}

void Names::NoteUse(const std::string& name, const std::shared_ptr<Remote>& user) {
  const size_t colon = name.find(':');
  if (colon == 0 || colon == std::string::npos) return;
  const std::lock_guard lock(mutex_);
  auto& users = users_[name.substr(0, colon)];
  if (users.size() == users.capacity()) DropExpired(users);
  users.push_back(user);
}

std::vector<std::string> Names::ModulesInUse() {
  std::vector<std::string> modules;
  const std::lock_guard lock(mutex_);
  for (auto& [module, users] : users_) {
    DropExpired(users);
    if (!users.empty()) modules.push_back(module);
  }
  return modules;
}

}  // namespace torch_deploy::internal
