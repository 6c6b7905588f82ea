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
  // Refers to an attribute, such as "config.num_labels". It is looked up at each use.
  Object attr(const std::string& name) const;
  // Fetches the object from its interpreter, as a Value.
  Value get(const CallOptions& options = {}) const;

  // Calls it, and waits for the result.
  Value call(const Args& args = {}, const Kwargs& kwargs = {},
             const CallOptions& options = {}) const;
  Value call(const Args& args, const CallOptions& options) const { return call(args, {}, options); }
  // Short for call(). Pass the arguments, then optionally Kwargs, then optionally CallOptions.
  template <class... Arguments>
  Value operator()(Arguments&&... arguments) const {
    Args args;
    Kwargs kwargs;
    CallOptions options;
    (collect(std::forward<Arguments>(arguments), args, kwargs, options), ...);
    return call(args, kwargs, options);
  }

  // Calls it without waiting. Throws at once if the queue is full or the pool is closed.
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

// An object with a replica in each interpreter. A call goes to a free interpreter. Its reload() and
// close() also apply to its copies, and to the objects that attr() and batched() return.
class Replicated : public Object {
 public:
  // Refers to an attribute of whichever replica takes the call.
  Replicated attr(const std::string& name) const;
  // Calls every replica, as for a warm-up. The results are in the order of the interpreters. An
  // interpreter that joins later does not repeat the call, so make changes with update(). If the
  // call returns None or throws, it may have changed the replicas, and the pool refuses to add or
  // replace an interpreter until you reload or restart. With a Pad and cuda_graphs, it captures the
  // graph of every bucket up to this call's length.
  std::vector<Value> call_all(const Args& args = {}, const Kwargs& kwargs = {},
                              const CallOptions& options = {}) const;
  // Changes every replica. It is like call_all, but an interpreter that joins later repeats it.
  // Each replica gets a copy of the tensors. All replicas see the pool's updates and call_alls in
  // the same order.
  std::vector<Value> update(const Args& args = {}, const Kwargs& kwargs = {},
                            const CallOptions& options = {}) const;
  // Calls through the returned object, and its copies, are joined into batches: tensors along
  // their first dimension, lists end to end. Each caller gets a copy of its own rows.
  Replicated batched(const BatchOptions& options = {}) const;
  // Returns an object through which code in an interpreter can call this one. Pass it to a factory
  // or a call. It has __call__, submit, stream and attr. Its calls go through the pool, with this
  // object's batching and the given timeout and priority. After a reload, they reach the new
  // replicas.
  Object client(std::optional<Clock::duration> timeout = {}, int priority = 0) const;

  // Runs the factory again, with the same or with new arguments, in one interpreter after another
  // while the rest serve. Then new calls go to the new replicas. If it fails, the old ones stay.
  // Keywords that are not given again keep their values. Earlier updates are not repeated.
  void reload() const;
  void reload(const Args& args, const Kwargs& kwargs = {}) const;
  // Statistics of the calls to it and to its attributes. A reload does not reset them.
  ObjectStats stats() const;
  // How much of its tensors' memory is shared.
  MemoryUse memory() const;
  // Frees the replicas, and makes later calls fail. A busy interpreter frees its replica when its
  // call ends.
  void close() const;

 private:
  friend struct internal::Access;
  explicit Replicated(std::shared_ptr<const internal::Target> target) : Object(std::move(target)) {}
};

}  // namespace torch_deploy
