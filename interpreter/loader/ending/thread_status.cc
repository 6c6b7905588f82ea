#include "interpreter/loader/ending/thread_status.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <iterator>

#include "interpreter/loader/elf/processor.h"

namespace torch_deploy::loader {
namespace {

std::ifstream Open(pid_t thread, const char* file) {
  return std::ifstream("/proc/self/task/" + std::to_string(thread) + "/" + file);
}

std::string StatusOf(pid_t thread, const std::string& label) {
  std::ifstream status = Open(thread, "status");
  for (std::string line; std::getline(status, line);) {
    if (line.rfind(label, 0) == 0) return line.substr(label.size());
  }
  return "";
}

}  // namespace

std::string NameOfThread(pid_t thread) { return StatusOf(thread, "Name:\t"); }

bool BlocksSignal(pid_t thread, int number) {
  return strtoull(StatusOf(thread, "SigBlk:\t").c_str(), nullptr, 16) >> (number - 1) & 1;
}

BlockedCall::BlockedCall(pid_t thread) {
  std::ifstream file = Open(thread, "syscall");
  std::string first;
  file >> first;
  is_running_ = first == "running";
  for (uintptr_t& value : arguments_) file >> std::hex >> value;
  file >> stack_pointer_ >> next_instruction_;
  if (file) number_ = atol(first.c_str());
}

void BlockedCall::Restart(ucontext_t& context) const {
  const Registers now(context);
  const size_t first = kResultReplacesFirstArgument ? 1 : 0;
  if (number_ >= 0 && now.result == -EINTR && now.stack_pointer == stack_pointer_ &&
      now.next_instruction == next_instruction_ &&
      std::equal(arguments_ + first, std::end(arguments_), now.arguments + first)) {
    Registers::Repeat(context, number_, arguments_[0]);
  }
}

}  // namespace torch_deploy::loader
