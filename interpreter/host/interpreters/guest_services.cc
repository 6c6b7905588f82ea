#include "interpreter/host/interpreters/guest_services.h"

#include <cstdio>

#include "interpreter/host/interpreters/capture_gate.h"
#include "interpreter/host/interpreters/weight_store.h"
#include "interpreter/host/values/codec.h"

namespace torch_deploy::internal {
namespace {

LogRecord DecodeRecord(int interpreter, const Value& fields) {
  LogRecord record{interpreter, static_cast<int>(fields[0].as_int()), fields[1].as_string(),
                   fields[2].as_string()};
  if (const Value& error = fields[3]; !error.is_none()) {
    record.exception.emplace(error[0].as_string(), error[1].as_string(), error[2].as_string());
  }
  record.extra = fields[4].as_string();
  return record;
}

}  // namespace

std::optional<Message> GuestServices::Ask(int interpreter, std::string_view service,
                                          const std::string& key, Message message) {
  const auto answer_if = [](bool holds) { return holds ? std::optional(Message{}) : std::nullopt; };
  const auto name = [&] { return key.substr(key.find('/')); };
  if (service == "begin_capture") return answer_if(!EnterCaptureGate(GateUser::kCapture, key));
  if (service == "begin_wait") return answer_if(!EnterCaptureGate(GateUser::kWait, key));
  if (service == "client") return ask_clients(key, std::move(message));
  if (service == "claim") return shared_values_.Claim(std::stoull(key), name());
  if (service == "share_weight") return ShareWeight(key, std::move(message));
  if (service == "publish") shared_values_.Publish(std::stoull(key), name(), std::move(message));
  if (service == "leave_gate") LeaveCaptureGate(key);
  if (service == "log") Log(DecodeRecord(interpreter, Decode(message)));
  if (service == "count_graph_call") ++(key == "replayed" ? replays_ : eager_calls_);
  if (service == "wake_loop") wake_loop(interpreter, std::stoull(key));
  const std::lock_guard lock(mutex_);
  if (service == "spoil" && !is_poisoned_) {
    why_poisoned_ = Decode(message).as_string();
    is_poisoned_ = true;
  }
  return answer_if(service == "is_first" && asked_.insert(key).second);
}

std::optional<Error> GuestServices::WhyPoisoned() {
  if (!is_poisoned_) return std::nullopt;
  return Error(Error::Kind::kBroken, why_poisoned_);
}

bool GuestServices::Log(const LogRecord& record) {
  const std::shared_lock lock(log_mutex_);
  if (log_sink_) log_sink_(record);
  return log_sink_ != nullptr;
}

void GuestServices::Warn(int interpreter, const std::string& message) try {
  constexpr int kWarning = 30;
  if (!Log({interpreter, kWarning, "torch_deploy", message})) {
    fprintf(stderr, "torch_deploy: %s\n", message.c_str());
  }
} catch (const std::exception& error) {
  fprintf(stderr, "torch_deploy: the log sink failed: %s\n", error.what());
}

Stats GuestServices::WithGraphCounts(Stats stats) const {
  stats.graph_replays = replays_;
  stats.graph_calls = stats.graph_replays + eager_calls_;
  return stats;
}

void GuestServices::Close() {
  const std::lock_guard lock(log_mutex_);
  log_sink_ = nullptr;
}

}  // namespace torch_deploy::internal
