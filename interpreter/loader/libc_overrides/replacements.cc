#include "interpreter/loader/libc_overrides/replacements.h"

#include <dlfcn.h>

#include "interpreter/loader/libc_overrides/children.h"
#include "interpreter/loader/libc_overrides/environment.h"
#include "interpreter/loader/libc_overrides/files.h"
#include "interpreter/loader/libc_overrides/own_locale.h"
#include "interpreter/loader/libc_overrides/process_state.h"
#include "interpreter/loader/libc_overrides/signals.h"
#include "interpreter/loader/libc_overrides/time_zone.h"

namespace torch_deploy::loader {
namespace {

thread_local std::string pending_error;

char* Dlerror() {
  static thread_local std::string returned;
  char* from_system = dlerror();
  returned = std::move(pending_error);
  pending_error.clear();
  return returned.empty() ? from_system : returned.data();
}

// Other threads may still be running the library while exit() destroys its statics.
int IgnoreAtExit(void (*)(void*), void*, void*) { return 0; }

}  // namespace

const Replacements& ProcessReplacements() {
  static const Replacements* const replacements = [] {
    auto* all = new Replacements{{"__cxa_atexit", AddressOf(IgnoreAtExit)},
                                 {"dlerror", AddressOf(Dlerror)}};
    all->merge(ChildReplacements());
    all->merge(EnvironmentReplacements());
    all->merge(FileReplacements());
    all->merge(LocaleReplacements());
    all->merge(SignalReplacements());
    all->merge(ThreadReplacements());
    all->merge(TimeZoneReplacements());
    return all;
  }();
  return *replacements;
}

const Replacements& DirectReplacements() {
  static const Replacements* const replacements = new Replacements;
  return *replacements;
}

void SetDlerror(std::string message) {
  dlerror();  // Forgets the lookups that the loader made on the way.
  pending_error = std::move(message);
}

}  // namespace torch_deploy::loader
