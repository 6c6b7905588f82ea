// A namespace's signals: its handlers, the masks of its threads, and what is pending. It plays the
// kernel's part, and no real handler changes. See README.md.
#pragma once

#include <signal.h>

#include <atomic>

#include "interpreter/loader/libc_overrides/real_signals.h"
#include "interpreter/loader/libc_overrides/system_calls.h"

namespace torch_deploy::loader {

class Listener;

// Linux never sends it. Its handler runs on a main thread that has just sent itself a fatal signal,
// and must keep the code after that call from running.
constexpr int kKilledSignal = SIGSTKFLT;

// As a process with that pid would send it.
siginfo_t SignalFrom(pid_t sender, int number, int code = SI_USER);

// All of it is safe in a signal handler.
class Signals {
 public:
  // On the namespace's main thread.
  explicit Signals(Listener& listener);

  // As sigaction().
  int SetAction(int number, const struct sigaction* action, struct sigaction* previous);
  sighandler_t HandlerOf(int number) const { return actions_[number].handler; }
  // Whether it wants its children reaped as they end.
  bool IgnoresChildren() const;

  // What private code has blocked on this thread. A new thread inherits it.
  static SignalBits& Blocked();
  void SetBlocked(SignalBits blocked);
  SignalBits Pending() const;

  // To the namespace, from any thread of the host's process.
  void Send(const siginfo_t& info);
  // As pthread_kill().
  int SendToThread(pthread_t thread, int number);
  // As sigtimedwait().
  int Wait(SignalBits wanted, siginfo_t* info, const timespec* timeout);
  // As sigsuspend().
  int Suspend(SignalBits blocked);

  // For the real handlers: of a carrier with this value, and of a fault. The second returns whether
  // the namespace has a handler for it.
  static void Receive(sigval value, void* context);
  bool HandleFault(siginfo_t& info, void* context);

  // In a new child, makes the actions and the mask real. A child of vfork() gets no handlers.
  void InstallInChild(bool keeps_handlers) const;
  // No handler runs from now on.
  void Silence() { is_silent_ = true; }

 private:
  struct Action {
    std::atomic<sighandler_t> handler = SIG_DFL;
    std::atomic<SignalBits> mask = 0;
    std::atomic<int> flags = 0;
  };
  // Of a pending signal: the part of siginfo_t that senders fill.
  struct Details {
    std::atomic<int> code = 0;
    std::atomic<pid_t> sender = 0;
    std::atomic<void*> value = nullptr;  // or a child's status
  };

  bool IsIgnored(int number) const;
  bool IsFatal(int number) const;
  int Carry(pthread_t thread, int number, bool is_for_that_thread);
  bool Take(SignalBits wanted, siginfo_t& info);
  void DeliverPending(void* context = nullptr);
  void RunHandler(siginfo_t& info, void* context);
  void Kill(int number);

  Listener& listener_;
  const pthread_t main_thread_ = pthread_self();
  // The real signals that stay blocked, whatever private code unblocks.
  SignalBits always_blocked_;
  std::atomic<SignalBits> blocked_on_main_ = 0;
  std::atomic<SignalBits> pending_ = 0;
  std::atomic<bool> is_silent_ = false;
  Changes changes_;
  Action actions_[NSIG];
  Details details_[NSIG];
};

}  // namespace torch_deploy::loader
