#include "interpreter/loader/libc_overrides/replacements.h"

#include <dlfcn.h>

#include "interpreter/loader/libc_overrides/children.h"
#include "interpreter/loader/libc_overrides/descriptors.h"
#include "interpreter/loader/libc_overrides/environment.h"
#include "interpreter/loader/libc_overrides/files.h"
#include "interpreter/loader/libc_overrides/identity.h"
#include "interpreter/loader/libc_overrides/own_locale.h"
#include "interpreter/loader/libc_overrides/process_state.h"
#include "interpreter/loader/libc_overrides/signal_calls.h"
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

}  // namespace

const Replacements& ProcessReplacements() {
  static const Replacements* const replacements = [] {
    auto* all = new Replacements{{"dlerror", AddressOf(Dlerror)}};
    all->merge(ChildReplacements());
    all->merge(DescriptorReplacements());
    all->merge(EnvironmentReplacements());
    all->merge(FileReplacements());
    all->merge(HiddenStateReplacements());
    all->merge(IdentityReplacements());
    all->merge(LocaleReplacements());
    all->merge(ResourceReplacements());
    all->merge(SignalReplacements());
    all->merge(ThreadReplacements());
    all->merge(TimerReplacements());
    all->merge(TimeZoneReplacements());
    all->merge(WaitReplacements());
    return all;
  }();
  return *replacements;
}

const Replacements& DirectReplacements() {
  static const Replacements* const replacements = [] {
    auto* all = new Replacements(StandardStreamReplacements());
    all->merge(SyslogReplacements());
    return all;
  }();
  return *replacements;
}

void SetDlerror(std::string message) {
  dlerror();  // Forgets the lookups that the loader made on the way.
  pending_error = std::move(message);
}

}  // namespace torch_deploy::loader
