// What both hosts do with objects, in terms of messages.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "interpreter/host/scheduling/task.h"
#include "interpreter/host/values/message.h"
#include "torch_deploy/options.h"
#include "torch_deploy/stats.h"
#include "torch_deploy/value.h"

namespace torch_deploy::internal {

// How replicas are made: a call of "module:name", or of a function among the arguments.
struct Recipe {
  std::string factory;
  Message arguments;
  ReplicateOptions options;
  // The C++ host's keywords among those arguments, which a reload keeps.
  Kwargs kwargs = {};
};

// The object behind all copies of a Replicated or a handle. A reload puts another in its place.
class Binding {
 public:
  explicit Binding(std::shared_ptr<Remote> remote, std::shared_ptr<const Recipe> recipe = nullptr);

  // These throw once it is closed.
  std::shared_ptr<Remote> Current() const;
  std::shared_ptr<const Recipe> CurrentRecipe() const;
  // Null once it is closed.
  std::shared_ptr<Remote> CurrentIfOpen() const;
  // Null closes it. Returns false if it is closed, and so stays.
  bool Replace(std::shared_ptr<Remote> remote, std::shared_ptr<const Recipe> recipe);

  const std::shared_ptr<PoolCore> pool;
  // Null for a handle.
  const std::shared_ptr<ObjectCounts> counts;
  std::atomic<bool> is_reloading = false;

 private:
  std::unique_lock<std::mutex> LockOpen() const;

  mutable std::mutex mutex_;
  std::shared_ptr<Remote> remote_;
  std::shared_ptr<const Recipe> recipe_;
};

// An object, a path of attributes from it, and the way that calls take there.
struct Target {
  explicit Target(std::shared_ptr<Remote> remote, std::string path = "");
  explicit Target(std::shared_ptr<Binding> binding) : binding(std::move(binding)) {}
  // "module:name", unchecked. Empty for a function that travels with the arguments.
  static Target Named(const std::shared_ptr<PoolCore>& pool, const std::string& name);

  Target Attribute(const std::string& name) const;
  Target Batched(const BatchOptions& options) const;
  Target Through(const std::shared_ptr<Claim>& lease, const PoolCore& pool) const;

  // For operations of the runtime's own, which the caller may change before it submits them.
  Work WorkFor(const char* operation, Message arguments, const CallOptions& options = {}) const;
  Routing RoutingFor(const CallOptions& options) const;

  std::shared_ptr<Task> Call(Message arguments, const CallOptions& options) const;
  std::shared_ptr<Task> Get(Message no_arguments, const CallOptions& options) const;
  // A call that is the runtime's own: not counted, never refused.
  std::shared_ptr<Task> Control(Message arguments) const;
  ObjectStats stats() const;

  std::shared_ptr<Binding> binding;
  std::string path;
  std::shared_ptr<const BatchOptions> batch;
  // What the guest needs to know of that.
  std::shared_ptr<const Message> batch_settings;
  std::shared_ptr<Claim> lease;
  // Set for a nested call.
  std::optional<Caller> caller;
};

}  // namespace torch_deploy::internal
