// The thread whose id is a namespace's pid. It waits for the signals that are sent to that id, and
// hands them to the namespace's Signals.
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include <atomic>
#include <functional>

#include "interpreter/loader/libc_overrides/system_calls.h"

namespace torch_deploy::loader {

class Signals;

// Called on the listener's thread, outside any signal handler. They must not throw or wait.
struct SignalHooks {
  // A handler has run. Python's own only notes the signal, for the main thread to act on.
  std::function<void()> on_handled;
  // The default action of that signal has ended the namespace. Called once at most.
  std::function<void(int number)> on_killed;
};

class Listener {
 public:
  // Throws LoadError. With no `signals` it is the host's stand-in; see README.md.
  void Start(Signals* signals, SignalHooks hooks);
  // Waits for the thread to end.
  void Stop();

  pid_t id() const { return id_; }

  // Both are safe in a signal handler.
  void ReportHandled();
  // Returns when the hook has been called.
  void ReportKilled(int number);

 private:
  void Run();
  void Wake() const;
  void CallHooks();

  Signals* signals_ = nullptr;
  SignalHooks hooks_;
  pthread_t thread_;
  std::atomic<pid_t> id_ = 0;
  std::atomic<bool> is_stopping_ = false;
  std::atomic<bool> has_handled_ = false;
  std::atomic<int> killed_by_ = 0;
  std::atomic<bool> is_kill_reported_ = false;
  Changes changes_;
};

// Sends a signal to the listener with that id in that process, which gets it however busy it is.
// Returns as sigqueue() does.
int SendToListener(pid_t process, pid_t listener, siginfo_t info);

}  // namespace torch_deploy::loader
