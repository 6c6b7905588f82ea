#pragma once

#include <pthread.h>

#include <atomic>
#include <map>
#include <set>
#include <vector>

#include "interpreter/loader/libc_overrides/caller.h"

namespace torch_deploy::loader {

// What a namespace's libraries have asked the C and C++ runtimes to call, or to read, later on.
class Callbacks {
 public:
  // As exit() does: the destructors of this thread's variables, and then the exit handlers.
  void RunExitHandlers();
  // Gives std::terminate and new the program's handlers again.
  void RestoreHandlers();
  // Takes everything else back. None of the namespace's threads may be running.
  void Revoke();

 private:
  friend struct CallbackReplacements;
  using Function = void (*)();

  struct ExitHandler {
    void (*function)(void*);
    void* argument;
  };
  struct ForkHandlers {
    Function prepare, parent, child;
  };

  // The process's exit() does not run these, as other threads may still be using the libraries.
  std::vector<ExitHandler> exit_handlers_;
  // Only the namespace's own fork() runs these. No other child can reach its libraries.
  std::vector<ForkHandlers> fork_handlers_;
  std::set<pthread_key_t> keys_;
  // A JIT's tables for unwinding, with the function that takes each back.
  std::map<const void*, void (*)(const void*)> frames_;
  // For std::set_terminate and std::set_new_handler.
  Function handlers_[2] = {};
  std::atomic<bool> is_revoked_ = false;
};

// Calls `function`, and returns false if a private library calls abort() meanwhile. Python does so
// as it finalizes, if a daemon thread holds the lock of a file that it must close.
bool CallUnlessAborted(void (*function)());

void TrackCallbacks(Replacements& replacements);

}  // namespace torch_deploy::loader
