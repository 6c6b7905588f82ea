#include "interpreter/host/guest_services.h"

#include "interpreter/host/capture_gate.h"
#include "interpreter/host/value_codec.h"

namespace torch_deploy::internal {

std::optional<Message> GuestServices::Ask(int interpreter, std::string_view service,
                                          const std::string& key, Message message) {
  if (service == "log") {
    const Value record = Decode(message);
    const int level = record[0].as_int();
    if (log_sink_) log_sink_({interpreter, level, record[1].as_string(), record[2].as_string()});
    return std::nullopt;
  }
  if (service == "capture_gate") {
    return PassCaptureGate(key) ? std::nullopt : std::optional(Message{});
  }
  std::unique_lock lock(mutex_);
  if (service == "publish") {
    if (shared_.count(key)) shared_[key] = std::move(message);
    published_.notify_all();
    return std::nullopt;
  }
  published_.wait(lock, [&] { return !shared_.count(key) || shared_[key]; });
  return shared_[key];
}

void GuestServices::ForgetShared(uint64_t scope) {
  const std::string prefix = std::to_string(scope) + "/";
  const std::lock_guard lock(mutex_);
  for (auto entry = shared_.begin(); entry != shared_.end();) {
    entry = entry->first.rfind(prefix, 0) == 0 ? shared_.erase(entry) : std::next(entry);
  }
  published_.notify_all();
}

}  // namespace torch_deploy::internal
