#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <shared_mutex>
#include <string>
#include <string_view>

#include "interpreter/host/interpreters/shared_values.h"
#include "interpreter/host/values/message.h"
#include "torch_deploy/options.h"
#include "torch_deploy/stats.h"

namespace torch_deploy::internal {

// What a pool's interpreters can ask of it, from any of their threads.
class GuestServices {
 public:
  explicit GuestServices(std::function<void(const LogRecord&)> log_sink)
      : log_sink_(std::move(log_sink)) {}

  // - "log" takes a record.
  // - "spoil" takes the reason why no call can work any more.
  // - "wake_loop" takes a serial for Scheduler::WakeLoop.
  // - "count_graph_call" has the key "replayed" or "eager".
  // - "is_first" answers only the first to ask with a key.
  // - "claim" and "publish" are those of SharedValues, with the key "NUMBER/NAME".
  // - "client" is Clients::Ask.
  // - "share_weight" is ShareWeight.
  // - "begin_capture", "begin_wait" and "leave_gate" take a name at the capture gate as their key,
  //   and answer only to refuse.
  std::optional<Message> Ask(int interpreter, std::string_view service, const std::string& key,
                             Message message);
  SharedValues& shared_values() { return shared_values_; }
  // The error for every call, once the pool has been poisoned.
  std::optional<Error> WhyPoisoned();
  // To the log sink, or else to the standard error.
  void Warn(int interpreter, const std::string& message);
  // Adds what only the interpreters can count.
  Stats WithGraphCounts(Stats stats) const;
  // The log sink is not used after this.
  void Close();

  // Set before any interpreter can ask.
  std::function<void(int, uint64_t)> wake_loop;
  std::function<std::optional<Message>(const std::string&, Message)> ask_clients;

 private:
  bool Log(const LogRecord& record);

  std::shared_mutex log_mutex_;
  std::function<void(const LogRecord&)> log_sink_;
  SharedValues shared_values_;
  std::mutex mutex_;
  std::set<std::string> asked_;
  std::atomic<uint64_t> eager_calls_ = 0;
  std::atomic<uint64_t> replays_ = 0;
  std::atomic<bool> is_poisoned_ = false;
  std::string why_poisoned_;
};

}  // namespace torch_deploy::internal
