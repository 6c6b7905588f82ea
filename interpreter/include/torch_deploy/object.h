#pragma once

#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "torch_deploy/future.h"
#include "torch_deploy/options.h"
#include "torch_deploy/stats.h"
#include "torch_deploy/value.h"

namespace torch_deploy {

namespace internal {
struct Target;
}

// A Python object, safe to copy and to use from any thread. As a handle, it stays in the
// interpreter that returned it, and calls go there. It lives until its last copy is dropped.
class Object {
 public:
  // `name` may have dots. It is looked up at each use.
  Object attr(const std::string& name) const;
  // The object itself, as a Value.
  Value get(const CallOptions& options = {}) const;

  // Calls it, and waits for the result.
  Value call(const Args& args = {}, const Kwargs& kwargs = {},
             const CallOptions& options = {}) const;
  Value call(const Args& args, const CallOptions& options) const { return call(args, {}, options); }
  // One Value for each argument, then perhaps Kwargs, then perhaps CallOptions.
  template <class... Arguments>
  Value operator()(Arguments&&... arguments) const {
    Args args;
    Kwargs kwargs;
    CallOptions options;
    (collect(std::forward<Arguments>(arguments), args, kwargs, options), ...);
    return call(args, kwargs, options);
  }

  // Throws at once if the queue is full or the pool is closed.
  Future call_async(const Args& args = {}, const Kwargs& kwargs = {},
                    const CallOptions& options = {}) const;
  Future call_async(const Args& args, const CallOptions& options) const {
    return call_async(args, {}, options);
  }

  // Calls it, and iterates over the result. A deadline is for the whole stream.
  Stream stream(const Args& args = {}, const Kwargs& kwargs = {},
                const CallOptions& options = {}) const;
  Stream stream(const Args& args, const CallOptions& options) const {
    return stream(args, {}, options);
  }

 protected:
  friend struct internal::Access;
  explicit Object(std::shared_ptr<const internal::Target> target) : target_(std::move(target)) {}

  std::shared_ptr<const internal::Target> target_;

 private:
  template <class T>
  static void collect(T&& argument, Args& args, Kwargs& kwargs, CallOptions& options) {
    if constexpr (std::is_same_v<std::decay_t<T>, CallOptions>) {
      options = argument;
    } else if constexpr (std::is_same_v<std::decay_t<T>, Kwargs>) {
      kwargs = std::forward<T>(argument);
    } else {
      args.emplace_back(std::forward<T>(argument));
    }
  }
};

// An object that every interpreter has. A call goes to a free one. What attr() and batched()
// return, and copies, follow its reload() and close().
class Replicated : public Object {
 public:
  // That attribute of whichever replica takes the call.
  Replicated attr(const std::string& name) const;
  // Calls every replica, as for a warm-up. The results are in the order of the interpreters. A new
  // interpreter does not repeat it, so after one that returns None or throws, none can join.
  // With a Pad and cuda_graphs, it captures the graph of every bucket up to this call's length.
  std::vector<Value> call_all(const Args& args = {}, const Kwargs& kwargs = {},
                              const CallOptions& options = {}) const;
  // Like call_all, for a change that a new interpreter must repeat. Each replica gets a copy of the
  // tensors. All replicas see the pool's updates and call_alls in the same order.
  std::vector<Value> update(const Args& args = {}, const Kwargs& kwargs = {},
                            const CallOptions& options = {}) const;
  // Calls through the returned object, and its copies, are joined into batches: tensors along
  // their first dimension, lists end to end. Each caller gets a copy of its own rows.
  Replicated batched(const BatchOptions& options = {}) const;
  // To pass to a factory or a call. There it has __call__, submit, stream and attr, which call this
  // object through the pool, with its batching and with these options. It follows reloads.
  Object client(std::optional<Clock::duration> timeout = {}, int priority = 0) const;

  // Runs the factory again, with the same or with new arguments, in one interpreter after another
  // while the rest serve. Then new calls go to the new replicas. If it fails, the old ones stay.
  // Keywords that are not given again keep their values. The new replicas have had no update.
  void reload() const;
  void reload(const Args& args, const Kwargs& kwargs = {}) const;
  // Of the calls to it and its attributes, across reloads.
  ObjectStats stats() const;
  // How much of its tensors' memory is shared.
  MemoryUse memory() const;
  // Later calls fail. The memory has gone back on return, but for interpreters that run a call.
  void close() const;

 private:
  friend struct internal::Access;
  explicit Replicated(std::shared_ptr<const internal::Target> target) : Object(std::move(target)) {}
};

}  // namespace torch_deploy
