#include "interpreter/host/interpreters/guest_services.h"

#include "interpreter/host/api/value_codec.h"
#include "interpreter/host/interpreters/capture_gate.h"

namespace torch_deploy::internal {

std::optional<Message> GuestServices::Ask(int interpreter, std::string_view service,
                                          const std::string& key, Message message) {
  if (service == "log") {
    const Value record = Decode(message);
    const int level = record[0].as_int();
    const std::shared_lock lock(log_mutex_);
    if (log_sink_) log_sink_({interpreter, level, record[1].as_string(), record[2].as_string()});
    return std::nullopt;
  }
  const auto answer_if = [](bool holds) { return holds ? std::optional(Message{}) : std::nullopt; };
  if (service == "begin_capture") return answer_if(!EnterCaptureGate(GateUser::kCapture, key));
  if (service == "begin_wait") return answer_if(!EnterCaptureGate(GateUser::kWait, key));
  if (service == "leave_gate") {
    LeaveCaptureGate(key);
    return std::nullopt;
  }
  std::unique_lock lock(mutex_);
  if (service == "is_first") return answer_if(asked_.insert(key).second);
  const uint64_t scope = std::stoull(key);
  if (service == "spoil") {
    spoilt_.emplace(scope, Decode(message).as_string());
    has_spoilt_ = true;
    return std::nullopt;
  }
  while (scopes_.count(scope)) {
    const auto [entry, is_first] = scopes_[scope].try_emplace(key);
    if (service == "publish") {
      entry->second = std::move(message);
      published_.notify_all();
      break;
    }
    if (is_first || entry->second) return entry->second;
    published_.wait(lock);
  }
  return std::nullopt;
}

std::optional<Error> GuestServices::WhySpoilt(uint64_t number) {
  if (!has_spoilt_) return std::nullopt;
  const std::lock_guard lock(mutex_);
  const auto found = spoilt_.find(number);
  if (found == spoilt_.end()) return std::nullopt;
  return Error("RuntimeError", found->second, "");
}

void GuestServices::Close() {
  const std::lock_guard lock(log_mutex_);
  log_sink_ = nullptr;
}

void GuestServices::BeginSharing(uint64_t scope) {
  const std::lock_guard lock(mutex_);
  scopes_.try_emplace(scope);
}

void GuestServices::EndSharing(uint64_t scope) {
  const std::lock_guard lock(mutex_);
  scopes_.erase(scope);
  published_.notify_all();
}

}  // namespace torch_deploy::internal
