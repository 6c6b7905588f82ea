// Which of the process's children are a namespace's.
#pragma once

#include <sys/resource.h>
#include <sys/types.h>
#include <sys/wait.h>

#include <atomic>
#include <cstdint>

#include "interpreter/loader/libc_overrides/caller.h"
#include "interpreter/loader/libc_overrides/system_calls.h"

namespace torch_deploy::loader {

class Signals;

// It takes no lock, as a handler of SIGCHLD may wait for children.
class Children {
 public:
  explicit Children(Signals& signals) : signals_(signals) {}

  // Starts a thread that waits for its end, and then sends the namespace SIGCHLD.
  void Add(pid_t pid);
  bool Has(pid_t pid) const;
  // Whether one is running that may have inherited that description; see descriptors.h.
  bool MayShare(uint64_t description) const;
  // As the system call waitid(), which unlike the function also reports the usage.
  int Wait(idtype_t kind, id_t id, siginfo_t* info, int options, rusage* usage);
  // As init does for a process that has ended.
  void ReapEnded();
  // As getrusage(RUSAGE_CHILDREN), for the times and the peak of memory.
  rusage Usage() const;

 private:
  // In a list that only grows. A free one has the pid 0.
  struct Child {
    Children& parent;
    std::atomic<pid_t> pid;
    std::atomic<uint64_t> newest_description = 0;
    std::atomic<bool> has_ended = false;
    Child* next = nullptr;
  };

  void Watch(Child& child, pid_t pid);
  int WaitFor(pid_t pid, siginfo_t* info, int options, rusage* usage);
  void Forget(pid_t pid);

  Signals& signals_;
  std::atomic<Child*> first_ = nullptr;
  Changes ends_;
  std::atomic<long> user_microseconds_ = 0, system_microseconds_ = 0, peak_kilobytes_ = 0;
};

pid_t Waitpid(Caller caller, pid_t pid, int* status, int options);

// For wait and its kin.
Replacements WaitReplacements();

}  // namespace torch_deploy::loader
