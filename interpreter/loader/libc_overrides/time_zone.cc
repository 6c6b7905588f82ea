#include "interpreter/loader/libc_overrides/time_zone.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>

#include <cerrno>
#include <clocale>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <mutex>

#include "interpreter/loader/libc_overrides/process_state.h"
#include "interpreter/loader/linking/library.h"

namespace torch_deploy::loader {
namespace {

bool HasZoneOfProcess(Caller caller) {
  const char *own = caller.state().environment.Get("TZ"), *common = getenv("TZ");
  return own && common ? strcmp(own, common) == 0 : own == common;
}

// A C library has one time zone, so other zones take turns in a second copy of it. Returns that
// copy's function, set to the caller's zone, or null. Use under LoaderMutex().
template <class Function>
Function* InZoneOf(Caller caller, const char* name) {
  static void* libc = nullptr;
  if (!libc) libc = dlmopen(LM_ID_NEWLM, LIBC_SO, RTLD_NOW);
  if (!libc) return nullptr;
  // It has not seen this thread start, and so has not given it the tables of isdigit().
  reinterpret_cast<locale_t (*)(locale_t)>(dlsym(libc, "uselocale"))(LC_GLOBAL_LOCALE);
  *static_cast<char***>(dlsym(libc, "environ")) = caller.state().environment.entries();
  reinterpret_cast<void (*)()>(dlsym(libc, "tzset"))();
  return reinterpret_cast<Function*>(dlsym(libc, name));
}

tm* LocalTimeInto(Caller caller, const time_t* time, tm* fields) {
  if (HasZoneOfProcess(caller)) return localtime_r(time, fields);
  const std::lock_guard lock(LoaderMutex());
  const auto convert = InZoneOf<tm*(const time_t*, tm*)>(caller, "localtime_r");
  if (convert && convert(time, fields)) return fields;
  errno = convert ? EOVERFLOW : ELIBACC;
  return nullptr;
}

tm* LocalTime(Caller caller, const time_t* time) {
  static thread_local tm fields;
  tzset();
  return LocalTimeInto(caller, time, &fields);
}

time_t MakeTime(Caller caller, tm* fields) {
  if (HasZoneOfProcess(caller)) return mktime(fields);
  const std::lock_guard lock(LoaderMutex());
  const auto convert = InZoneOf<time_t(tm*)>(caller, "mktime");
  return convert ? convert(fields) : -1;
}

}  // namespace

Replacements TimeZoneReplacements() {
  return {{"localtime", AddressOf(LocalTime)},
          {"localtime_r", AddressOf(LocalTimeInto)},
          {"mktime", AddressOf(MakeTime)}};
}

}  // namespace torch_deploy::loader
