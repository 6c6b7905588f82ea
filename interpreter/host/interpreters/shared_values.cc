#include "interpreter/host/interpreters/shared_values.h"

#include "interpreter/host/values/access.h"

namespace torch_deploy::internal {

std::shared_ptr<void> SharedValues::Open(uint64_t number) {
  const std::lock_guard lock(mutex_);
  ++askers_[number].openings;
  return {nullptr, [this, number](void*) { Close(number); }};
}

void SharedValues::Close(uint64_t number) {
  const std::lock_guard lock(mutex_);
  if (--askers_[number].openings > 0) return;
  askers_.erase(number);
  for (auto at = entries_.begin(); at != entries_.end();) {
    at = at->second.expired() ? entries_.erase(at) : std::next(at);
  }
  changed_.notify_all();
}

std::optional<Message> SharedValues::Claim(uint64_t number, const std::string& name) {
  for (std::unique_lock lock(mutex_); askers_.count(number); changed_.wait(lock)) {
    std::shared_ptr<Entry> entry = entries_[name].lock();
    if (entry && !*entry) continue;
    if (!entry) entries_[name] = entry = std::make_shared<Entry>();
    askers_[number].entries.push_back(entry);
    Entry answer = *entry;
    if (!answer) break;
    for (Tensor& tensor : answer->tensors) {
      tensor = Access::Make<Tensor>(tensor.dl_tensor(), Access::Flags(tensor), [entry] {});
    }
    return answer;
  }
  return std::nullopt;
}

void SharedValues::Publish(uint64_t number, const std::string& name, Message message) {
  const std::lock_guard lock(mutex_);
  if (!askers_.count(number)) return;
  const std::shared_ptr<Entry> entry = entries_[name].lock();
  if (entry && !*entry) *entry = std::move(message);
  changed_.notify_all();
}

}  // namespace torch_deploy::internal
