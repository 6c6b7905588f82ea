#include "interpreter/loader/libc_overrides/process_state.h"

#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <memory>

#include "interpreter/loader/libc_overrides/file_locks.h"
#include "interpreter/loader/libc_overrides/sanitizers.h"
#include "interpreter/loader/libc_overrides/signals.h"

namespace torch_deploy::loader {
namespace {

using ThreadFunction = void* (*)(void*);

struct ThreadStart {
  ProcessState* state;
  ThreadFunction function;
  void* argument;
};

void* RunThread(void* given) {
  const ThreadStart start = *std::unique_ptr<ThreadStart>(static_cast<ThreadStart*>(given));
  ProcessState::OfThisThread() = start.state;
  return start.function(start.argument);
}

void* RunUnsanitized(void* start) {
  const Unsanitized scope;
  return RunThread(start);
}

int StartThread(pthread_t* thread, const pthread_attr_t* attributes, ThreadFunction run,
                ThreadStart start) {
  auto* copy = new ThreadStart(start);
  const int error = pthread_create(thread, attributes, run, copy);
  if (error) delete copy;
  return error;
}

int CreateThread(Caller caller, pthread_t* thread, const pthread_attr_t* attributes,
                 ThreadFunction function, void* argument) {
  return StartThread(thread, attributes, RunUnsanitized, {&caller.state(), function, argument});
}

int CreateSharedThread(pthread_t* thread, const pthread_attr_t* attributes, ThreadFunction function,
                       void* argument) {
  ProcessState* const state = ProcessState::OfThisThread();
  if (!state) return pthread_create(thread, attributes, function, argument);
  return StartThread(thread, attributes, RunThread, {state, function, argument});
}

template <class Place, int (*Change)(Place), int (*Stat)(Place, struct stat*)>
int ChangeDirectory(Caller caller, Place place) {
  if (!caller.state().shares_directory || !IsInHost()) return Change(place);
  struct stat here, there;
  if (Stat(place, &there) != 0 || stat(".", &here) != 0) return -1;
  if (here.st_dev == there.st_dev && here.st_ino == there.st_ino) return 0;
  errno = EPERM;
  return -1;
}

}  // namespace

ProcessState*& ProcessState::OfThisThread() {
  static thread_local ProcessState* state = nullptr;
  return state;
}

void ProcessState::NoteError(int code) {
  if (code == EMFILE || code == ENFILE) lacked_descriptors = true;
}

void ProcessState::Silence() { ReleaseLocksOf(*this); }

void ProcessState::End() { ReleaseLocksOf(*this); }

Replacements ThreadReplacements() {
  return {{"chdir", AddressOf(ChangeDirectory<const char*, chdir, stat>)},
          {"fchdir", AddressOf(ChangeDirectory<int, fchdir, fstat>)},
          {"pthread_create", AddressOf(CreateThread)}};
}

Replacements SharedThreadReplacements() {
  return {{"pthread_create", AddressOf(CreateSharedThread)}};
}

}  // namespace torch_deploy::loader
