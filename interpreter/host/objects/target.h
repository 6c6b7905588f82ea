// What both hosts do with objects, in terms of messages.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "interpreter/host/interpreters/message.h"
#include "interpreter/host/scheduling/task.h"
#include "torch_deploy/options.h"

namespace torch_deploy::internal {

// How replicas are made: a call of "module:name".
struct Recipe {
  std::string factory;
  Message arguments;
  ReplicateOptions options;
};

// The object behind all copies of a Replicated or a handle. A reload puts another in its place.
class Binding {
 public:
  explicit Binding(std::shared_ptr<Remote> remote, std::optional<Recipe> recipe = std::nullopt)
      : pool(remote->pool), recipe(std::move(recipe)), remote_(std::move(remote)) {}

  // Throws once it is closed.
  std::shared_ptr<Remote> Current() const;
  // Null closes it. Returns the one before, or null if it is closed, and so stays.
  std::shared_ptr<Remote> Replace(std::shared_ptr<Remote> remote);

  const std::shared_ptr<PoolCore> pool;
  // One reload at a time. Guards `recipe`.
  std::mutex reload_mutex;
  std::optional<Recipe> recipe;

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<Remote> remote_;
};

// An object, a path of attributes from it, and the way that calls take there.
struct Target {
  explicit Target(std::shared_ptr<Remote> remote, std::string path = "");
  explicit Target(std::shared_ptr<Binding> binding) : binding(std::move(binding)) {}
  // "module:name", unchecked.
  static Target Named(const std::shared_ptr<PoolCore>& pool, const std::string& name);

  Target Attribute(const std::string& name) const;
  Target Batched(const BatchOptions& options) const;
  Target Under(const std::shared_ptr<Hold>& hold, const PoolCore& pool) const;

  // For operations of the runtime's own, which the caller may change before it submits them.
  Work WorkFor(const char* operation, Message arguments, const CallOptions& options = {}) const;
  Routing RoutingFor(const CallOptions& options) const;

  std::shared_ptr<Task> Call(Message arguments, const CallOptions& options) const;
  std::shared_ptr<Task> Get(Message no_arguments, const CallOptions& options) const;
  std::vector<std::shared_ptr<Task>> CallAll(const Message& arguments,
                                             const CallOptions& options) const;
  // A call that is the runtime's own: not counted, never refused.
  std::shared_ptr<Task> Control(Message arguments, int interpreter = kAnyInterpreter) const;

  std::shared_ptr<Binding> binding;
  std::string path;
  std::shared_ptr<const BatchOptions> batch;
  std::shared_ptr<Hold> lease;
};

// Waits for them all, then throws the first error.
void WaitForAll(const std::vector<std::shared_ptr<Task>>& tasks);

}  // namespace torch_deploy::internal
