#include "interpreter/loader/descriptor.h"

#include <sys/mman.h>
#include <unistd.h>

#include "interpreter/loader/load_error.h"

namespace torch_deploy::loader {

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

Descriptor Descriptor::InMemory(const std::string& name) {
  constexpr size_t kLongestName = 249;
  Descriptor file(memfd_create(name.substr(0, kLongestName).c_str(), MFD_CLOEXEC));
  CheckSystemCall(file.number_ >= 0,
                  "embedded interpreters need memfd_create (a seccomp profile must allow it)");
  return file;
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
