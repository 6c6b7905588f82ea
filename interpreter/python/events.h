#pragma once

#include <Python.h>

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "torch_deploy/options.h"

namespace torch_deploy::python {

// What the pool's threads have for the host's Python. They never take the host's GIL themselves:
// an interpreter would stall for as long as the host is busy.
class Events {
 public:
  struct Event {
    // What _events.py gave out for a listener, or 0 for a reference to drop.
    uint64_t token = 0;
    std::optional<LogRecord> record = {};
    PyObject* reference = nullptr;
  };

  static Events& Get() { return *Instance(); }
  // In a forked child, whose copy may be locked.
  static void Reset() { Instance() = new Events; }

  void Push(Event event) {
    {
      const std::lock_guard lock(mutex_);
      events_.push_back(std::move(event));
    }
    added_.notify_one();
  }

  // Waits until there are some, for `limit` at most.
  std::vector<Event> TakeAll(Clock::duration limit) {
    std::unique_lock lock(mutex_);
    added_.wait_for(lock, limit, [this] { return !events_.empty(); });
    return std::exchange(events_, {});
  }

 private:
  static Events*& Instance() {
    static Events* events = new Events;
    return events;
  }

  std::mutex mutex_;
  std::condition_variable added_;
  std::vector<Event> events_;
};

inline std::function<void()> Pushing(uint64_t token) {
  return [token] { Events::Get().Push({token}); };
}

}  // namespace torch_deploy::python
