#include "interpreter/loader/ending/thread_status.h"

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <iterator>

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
  for (unsigned long& value : registers_) file >> std::hex >> value;
  if (file) number_ = atol(first.c_str());
}

void BlockedCall::Restart(ucontext_t& context) const {
  constexpr int kOrder[] = {REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9, REG_RSP, REG_RIP};
  constexpr int kInstructionSize = 2;
  greg_t* const current = context.uc_mcontext.gregs;
  if (number_ < 0 || current[REG_RAX] != -EINTR) return;
  for (size_t at = 0; at < std::size(kOrder); ++at) {
    if (static_cast<unsigned long>(current[kOrder[at]]) != registers_[at]) return;
  }
  current[REG_RAX] = number_;
  current[REG_RIP] -= kInstructionSize;
}

}  // namespace torch_deploy::loader
