#pragma once

#include <atomic>
#include <functional>
#include <string>

#include "interpreter/loader/libc_overrides/caller.h"
#include "interpreter/loader/libc_overrides/environment.h"
#include "interpreter/loader/libc_overrides/own_locale.h"

namespace torch_deploy::loader {

// What a namespace has in place of the process's. Its address also stands for the owner of its
// file locks. Never destroy one.
struct ProcessState {
  // The one that this thread works for, which new threads inherit. Null on the host's threads.
  static ProcessState*& OfThisThread();

  // Call with the errno of a failure.
  void NoteError(int code);
  // Gives back what the kernel would at a process's end. Call it once, after the namespace's code
  // has run for the last time and before that code is unmapped.
  void End();

  Environment environment;
  OwnLocale locale;
  std::function<void(const std::string& cause)> on_killed;
  // Whether its threads have the host's working directory, which they then may not change.
  std::atomic<bool> shares_directory = false;
  // Whether it has failed to open something for lack of descriptors.
  std::atomic<bool> lacked_descriptors = false;
};

// For pthread_create, chdir and fchdir.
Replacements ThreadReplacements();
// For pthread_create in shared libraries.
Replacements SharedThreadReplacements();

}  // namespace torch_deploy::loader
