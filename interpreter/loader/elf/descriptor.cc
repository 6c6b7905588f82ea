#include "interpreter/loader/elf/descriptor.h"

#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>

#include "interpreter/loader/elf/load_error.h"

namespace torch_deploy::loader {

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

Descriptor Descriptor::InMemory(const std::string& name) {
  constexpr size_t kLongestName = 249;
  Descriptor file(memfd_create(name.substr(0, kLongestName).c_str(), MFD_CLOEXEC));
  const bool is_forbidden = errno == EPERM || errno == EACCES || errno == ENOSYS;
  CheckSystemCall(file.number_ >= 0,
                  is_forbidden
                      ? "embedded interpreters need memfd_create (a seccomp profile must allow it)"
                      : "cannot make a file in memory");
  return file;
}

std::string Descriptor::Folder() {
  // By number: a debugger would read /proc/self as itself.
  std::error_code error;
  const std::string process = std::filesystem::read_symlink("/proc/self", error);
  if (error) throw LoadError("embedded interpreters need /proc. Mount it.");
  return "/proc/" + process + "/fd/";
}

void Descriptor::Write(size_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(number_, bytes.data(), bytes.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    CheckSystemCall(written > 0, "cannot write a file in memory");
    bytes.remove_prefix(written);
    offset += written;
  }
}

}  // namespace torch_deploy::loader
