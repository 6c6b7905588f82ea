#pragma once

#include <cstddef>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>

#include "torch_deploy/options.h"
#include "torch_deploy/value.h"

namespace torch_deploy {

namespace internal {
class StreamState;
class Task;
}  // namespace internal

// A call that is under way. Copies share it, and dropping them all does not cancel it.
class Future {
 public:
  // Waits, then returns the result or throws the call's Error. May be called again.
  Value get() const;
  // Waits for at most `limit`, and returns whether the call has ended.
  bool wait_for(Clock::duration limit) const;
  // Returns whether the call has ended, without waiting.
  bool ready() const { return wait_for({}); }
  // Cancels the call. Returns false if it has ended already. Otherwise get() throws at once, and a
  // running call is interrupted at its next Python instruction or wait, but not within an import.
  // If the call borrows a tensor with no deleter, both wait until it has stopped. In a callback of
  // the pool, cancel() cannot wait: keep the memory until the future is ready.
  bool cancel() const;
  // Runs `callback` once the call has ended, usually on one of the pool's threads. The callback
  // must not wait for the pool. An exception that it throws is printed and dropped.
  void then(std::function<void(const Future&)> callback) const;

 private:
  friend struct internal::Access;
  explicit Future(std::shared_ptr<internal::Task> task) : task_(std::move(task)) {}

  std::shared_ptr<internal::Task> task_;
};

// The items of a Python iterator, each computed only when it is asked for. It holds its
// interpreter until it ends, fails, or is closed or dropped. Between its items, calls to other
// objects run there if they could run nowhere else.
class Stream {
 public:
  // An input iterator over the items.
  class Iterator {
   public:
    // These are the standard iterator traits.
    using iterator_category = std::input_iterator_tag;
    using value_type = Value;
    using difference_type = std::ptrdiff_t;
    using pointer = const Value*;
    using reference = const Value&;

    // These work as in any input iterator. Each step waits for an item.
    reference operator*() const { return *item_; }
    pointer operator->() const { return &*item_; }
    Iterator& operator++() {
      item_ = stream_->next();
      return *this;
    }
    bool operator==(const Iterator& other) const { return !item_ && !other.item_; }
    bool operator!=(const Iterator& other) const { return !(*this == other); }

   private:
    friend class Stream;
    Stream* stream_ = nullptr;
    std::optional<Value> item_;
  };

  // Waits for the next item. Returns nothing once the stream has ended.
  std::optional<Value> next();
  // Ends the stream, from any thread. It interrupts the item that is being computed, and runs the
  // generator's `finally` blocks. If the stream borrows a tensor with no deleter, it waits for
  // them, except in a callback of the pool.
  void close();

  // These are for a range-based `for`.
  Iterator begin() {
    Iterator first;
    first.stream_ = this;
    return ++first;
  }
  Iterator end() { return {}; }

 private:
  friend struct internal::Access;
  explicit Stream(std::shared_ptr<internal::StreamState> state) : state_(std::move(state)) {}

  std::shared_ptr<internal::StreamState> state_;
};

}  // namespace torch_deploy
