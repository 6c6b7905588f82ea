// What /proc says of one of this process's threads.
#pragma once

#include <sys/types.h>
#include <ucontext.h>

#include <cstdint>
#include <string>

namespace torch_deploy::loader {

std::string NameOfThread(pid_t thread);
bool BlocksSignal(pid_t thread, int number);

// The system call that a thread is blocked in.
class BlockedCall {
 public:
  BlockedCall() = default;
  explicit BlockedCall(pid_t thread);

  // False also where /proc does not tell.
  bool is_running() const { return is_running_; }
  // In the handler of a signal that has made this very call fail: has the thread make it again.
  // Otherwise a sleep would end early, and the code after it would run.
  void Restart(ucontext_t& context) const;

 private:
  bool is_running_ = false;
  long number_ = -1;
  uintptr_t arguments_[6] = {};
  uintptr_t stack_pointer_ = 0, next_instruction_ = 0;
};

}  // namespace torch_deploy::loader
