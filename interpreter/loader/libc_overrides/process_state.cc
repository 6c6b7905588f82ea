#include "interpreter/loader/libc_overrides/process_state.h"

#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <memory>

#include "interpreter/loader/libc_overrides/descriptors.h"
#include "interpreter/loader/libc_overrides/file_locks.h"
#include "interpreter/loader/libc_overrides/sanitizers.h"

namespace torch_deploy::loader {
namespace {

// The head of a list of them all, which only grows.
std::atomic<ProcessState*> newest;

using ThreadFunction = void* (*)(void*);

struct ThreadStart {
  ProcessState* state;
  ThreadFunction function;
  void* argument;
  SignalBits blocked = Signals::Blocked();
};

void* RunThread(void* given) {
  const ThreadStart start = *std::unique_ptr<ThreadStart>(static_cast<ThreadStart*>(given));
  ProcessState::OfThisThread() = start.state;
  Signals::Blocked() = start.blocked;
  const ProcessorTime::Thread counted(start.state->processor_time);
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

// A private library may have handed the descriptor over. Its number will then be used again.
int CloseInShared(int descriptor) {
  ForgetDescriptor(descriptor);
  return close(descriptor);
}

template <class Place, int (*Change)(Place), int (*Stat)(Place, struct stat*)>
int ChangeDirectory(Caller caller, Place place) {
  if (!caller.state().shares_directory || !caller.state().IsInHost()) return Change(place);
  struct stat here, there;
  if (Stat(place, &there) != 0 || stat(".", &here) != 0) return -1;
  if (here.st_dev == there.st_dev && here.st_ino == there.st_ino) return 0;
  errno = EPERM;
  return -1;
}

}  // namespace

ProcessState::ProcessState(SignalHooks hooks) {
  sigaltstack(nullptr, &signal_stack_);
  listener.Start(&signals, std::move(hooks));
  older_ = newest;
  while (!newest.compare_exchange_weak(older_, this)) {
  }
}

template <class Test>
ProcessState* ProcessState::FindLive(Test test) {
  ProcessState* each = newest;
  while (each && !(each->is_live_ && test(*each))) each = each->older_;
  return each;
}

ProcessState* ProcessState::WithPid(pid_t pid) {
  return FindLive([pid](const ProcessState& each) { return each.pid() == pid; });
}

ProcessState* ProcessState::WithChild(pid_t child) {
  return FindLive([child](const ProcessState& each) { return each.children.Has(child); });
}

ProcessState*& ProcessState::OfThisThread() {
  static thread_local ProcessState* state = nullptr;
  return state;
}

void ProcessState::NoteError(int code) {
  if (code == EMFILE || code == ENFILE) lacked_descriptors = true;
}

void ProcessState::Silence() {
  signals.Silence();
  timers.DeleteAll();
  is_live_ = false;
  listener.Stop();
  children.ReapEnded();
  ReleaseLocksOf(*this);
}

void ProcessState::End() {
  ForgetWaitsOf(*this);
  Silence();
  CloseDescriptorsOf(*this);
  streams.Close();
  environment.Assign({});  // putenv() keeps the caller's own strings.
  if (ThisThread() == main_thread) sigaltstack(&signal_stack_, nullptr);
}

Replacements ThreadReplacements() {
  return {{"chdir", AddressOf(ChangeDirectory<const char*, chdir, stat>)},
          {"fchdir", AddressOf(ChangeDirectory<int, fchdir, fstat>)},
          {"pthread_create", AddressOf(CreateThread)}};
}

Replacements SharedThreadReplacements() {
  return {{"close", AddressOf(CloseInShared)}, {"pthread_create", AddressOf(CreateSharedThread)}};
}

}  // namespace torch_deploy::loader
