#pragma once

#include <atomic>

#include "interpreter/loader/libc_overrides/caller.h"
#include "interpreter/loader/libc_overrides/environment.h"
#include "interpreter/loader/libc_overrides/hidden_state.h"
#include "interpreter/loader/libc_overrides/listener.h"
#include "interpreter/loader/libc_overrides/own_children.h"
#include "interpreter/loader/libc_overrides/own_locale.h"
#include "interpreter/loader/libc_overrides/resources.h"
#include "interpreter/loader/libc_overrides/signals.h"
#include "interpreter/loader/libc_overrides/standard_streams.h"
#include "interpreter/loader/libc_overrides/timers.h"

namespace torch_deploy::loader {

// What a namespace has in place of the process's. Its address also stands for the owner of its
// descriptors and file locks. Never destroy one.
struct ProcessState {
  // The thread that makes it is its main thread. Throws LoadError.
  explicit ProcessState(SignalHooks hooks = {});

  // The one that this thread works for, which new threads inherit. Null on the host's threads.
  static ProcessState*& OfThisThread();
  // The live one with that pid, or one that has that child. Safe in a signal handler.
  static ProcessState* WithPid(pid_t pid);
  static ProcessState* WithChild(pid_t child);

  pid_t pid() const { return listener.id(); }
  // False in a child that it has forked, which is a real process and needs no replacement.
  bool IsInHost() const { return getpid() == host; }

  // Call with the errno of a failure.
  void NoteError(int code);
  // The first step of its end: no handler or timer runs from now on, and its file locks are gone.
  // Its threads may still run.
  void Silence();
  // The last step, once none of its threads runs and before its memory is freed. Closes its files.
  void End();

  const pid_t host = getpid();
  const pid_t main_thread = ThisThread();
  Environment environment;
  OwnLocale locale;
  Listener listener;
  Signals signals{listener};
  Timers timers;
  Children children{signals};
  StandardStreams streams;
  ProcessorTime processor_time;
  Limits limits;
  HiddenState hidden;
  // Whether its threads have the host's working directory, which they then may not change.
  std::atomic<bool> shares_directory = false;
  // Whether it has failed to open something for lack of descriptors.
  std::atomic<bool> lacked_descriptors = false;

 private:
  template <class Test>
  static ProcessState* FindLive(Test test);

  // The main thread's at the start. One that a library has set lies in the namespace's memory.
  stack_t signal_stack_;
  ProcessState* older_ = nullptr;
  std::atomic<bool> is_live_ = true;
};

// For pthread_create, chdir and fchdir.
Replacements ThreadReplacements();
// For pthread_create and close in shared libraries.
Replacements SharedThreadReplacements();

}  // namespace torch_deploy::loader
