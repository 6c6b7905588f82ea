#include "interpreter/host/interpreters/late_release.h"

#include <dlfcn.h>

#include <cstdio>

#include "interpreter/host/interpreters/process.h"

namespace torch_deploy::internal {

loader::Remnant LateRelease(const Value& arguments) {
  std::vector<std::pair<void (*)(uintptr_t), uintptr_t>> calls;
  for (const Value& call : arguments[2].as_list()) {
    void* const library = dlopen(call[0].as_string().c_str(), RTLD_LAZY | RTLD_NOLOAD);
    void* const function = library ? dlsym(library, call[1].as_string().c_str()) : nullptr;
    if (!function) {
      fprintf(stderr, "torch_deploy: no loaded %s has %s\n", call[0].as_string().c_str(),
              call[1].as_string().c_str());
      return {};
    }
    calls.emplace_back(reinterpret_cast<void (*)(uintptr_t)>(function), call[2].as_int());
  }
  const auto release = [calls, process = ThisProcess()](void*) {
    // A forked child cannot use its parent's driver, and an exiting process may have closed it.
    if (ThisProcess() != process || IsExiting()) return;
    for (const auto& [function, argument] : calls) function(argument);
  };
  const uintptr_t start = arguments[0].as_int();
  return {{start, start + arguments[1].as_int()}, {static_cast<void*>(nullptr), release}};
}

}  // namespace torch_deploy::internal
