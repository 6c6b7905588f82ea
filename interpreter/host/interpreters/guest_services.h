#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <shared_mutex>
#include <string>
#include <string_view>

#include "interpreter/host/interpreters/message.h"
#include "torch_deploy/options.h"

namespace torch_deploy::internal {

// What a pool's interpreters can ask of it, from any of their threads.
class GuestServices {
 public:
  explicit GuestServices(std::function<void(const LogRecord&)> log_sink)
      : log_sink_(std::move(log_sink)) {}

  // - "log" takes a record.
  // - "spoil" takes the number of replicas that can no longer be trusted, and the reason.
  // - "is_first" answers only the first to ask with a key.
  // - "claim" answers the first to ask for a key with nothing, and all others, once that one has
  //   used "publish", with what it published.
  // - "begin_capture", "begin_wait" and "leave_gate" take a name at the capture gate as their key,
  //   and answer only to refuse.
  std::optional<Message> Ask(int interpreter, std::string_view service, const std::string& key,
                             Message message);
  // The keys of one replicate start with the number of its result. Outside these two calls they
  // are not kept, so the factories of an interrupted one never wait for each other.
  void BeginSharing(uint64_t scope);
  void EndSharing(uint64_t scope);
  // The error for every call to this object, if it has been spoilt.
  std::optional<Error> WhySpoilt(uint64_t number);
  // The log sink is not used after this.
  void Close();

 private:
  std::shared_mutex log_mutex_;
  std::function<void(const LogRecord&)> log_sink_;
  std::mutex mutex_;
  std::condition_variable published_;
  std::set<std::string> asked_;
  std::atomic<bool> has_spoilt_ = false;
  std::map<uint64_t, std::string> spoilt_;
  std::map<uint64_t, std::map<std::string, std::optional<Message>>> scopes_;
};

}  // namespace torch_deploy::internal
