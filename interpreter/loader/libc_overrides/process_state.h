#pragma once

#include <atomic>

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
  // The first step of its end: no handler or timer runs from now on, and its file locks are gone.
  // Its threads may still run.
  void Silence();
  // The last step, once none of its threads runs and before its memory is freed. Closes its files.
  void End();

  Environment environment;
  OwnLocale locale;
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
