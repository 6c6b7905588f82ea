#include "interpreter/loader/libc_overrides/time_zone.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>

#include <cerrno>
#include <clocale>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <cwchar>
#include <mutex>
#include <string>

#include "interpreter/loader/libc_overrides/process_state.h"
#include "interpreter/loader/linking/library.h"

namespace torch_deploy::loader {
namespace {

bool HasZoneOfProcess(Caller caller) {
  const char *own = caller.state().environment.Get("TZ"), *common = getenv("TZ");
  return own && common ? strcmp(own, common) == 0 : own == common;
}

// A C library has one time zone, so other zones take turns in a second copy of it. Returns that
// copy's symbol, set to the caller's zone, or null. Use under LoaderMutex().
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

char* TimeAsTextInto(Caller caller, const time_t* time, char* text) {
  const tm* const fields = LocalTime(caller, time);
  return fields ? asctime_r(fields, text) : nullptr;
}

char* TimeAsText(Caller caller, const time_t* time) {
  static thread_local char text[26];
  return TimeAsTextInto(caller, time, text);
}

time_t MakeTime(Caller caller, tm* fields) {
  if (HasZoneOfProcess(caller)) return mktime(fields);
  const std::lock_guard lock(LoaderMutex());
  const auto convert = InZoneOf<time_t(tm*)>(caller, "mktime");
  return convert ? convert(fields) : -1;
}

template <class Character>
std::basic_string<Character> WithSeconds(Caller caller, const Character* format, tm fields) {
  std::basic_string<Character> result;
  while (*format) {
    const Character* end = format + 1;
    if (*format == '%') {
      while (*end > 0 && *end < 128 && strchr("_-^#EO0123456789", *end)) ++end;
      if (*end) ++end;
    }
    if (*format == '%' && end[-1] == 's') {
      const std::string digits = std::to_string(MakeTime(caller, &fields));
      result.append(digits.begin(), digits.end());
    } else {
      result.append(format, end);
    }
    format = end;
  }
  return result;
}

// The C library would use the host's zone for %s, and for %Z if the fields name none.
template <auto Function, class Character>
size_t FormatTime(Caller caller, Character* text, size_t size, const Character* format,
                  const tm* given) {
  if (HasZoneOfProcess(caller)) return InOwnLocale<Function>(caller, text, size, format, given);
  tm fields = *given;
  if (!fields.tm_zone && fields.tm_isdst >= 0) {
    const std::lock_guard lock(LoaderMutex());
    if (char** const names = InZoneOf<char*>(caller, "tzname")) {
      fields.tm_zone = names[fields.tm_isdst > 0];
    }
  }
  return InOwnLocale<Function>(caller, text, size, WithSeconds(caller, format, fields).c_str(),
                               &fields);
}

}  // namespace

Replacements TimeZoneReplacements() {
  return {
      {"ctime", AddressOf(TimeAsText)},    {"ctime_r", AddressOf(TimeAsTextInto)},
      {"localtime", AddressOf(LocalTime)}, {"localtime_r", AddressOf(LocalTimeInto)},
      {"mktime", AddressOf(MakeTime)},     {"strftime", AddressOf(FormatTime<strftime, char>)},
      {"timelocal", AddressOf(MakeTime)},  {"wcsftime", AddressOf(FormatTime<wcsftime, wchar_t>)}};
}

}  // namespace torch_deploy::loader
