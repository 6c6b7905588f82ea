#pragma once

#include <atomic>
#include <clocale>

#include "interpreter/loader/libc_overrides/caller.h"

namespace torch_deploy::loader {

class Environment;

// What setlocale() has chosen in one namespace. The names that it returns are never freed.
class OwnLocale {
 public:
  // As Python starts: "C", but with the host's LC_CTYPE.
  OwnLocale();

  // Returns whether there is such a locale. An empty name stands for that of `environment`.
  bool Set(int category, const char* name, const Environment& environment);
  const char* Name(int category) const;
  locale_t Get() const { return current_; }

  // What textdomain() has chosen.
  std::atomic<const char*> text_domain = "messages";

 private:
  std::atomic<locale_t> current_;
};

locale_t LocaleOf(Caller caller);

// Calls the function in the caller's locale. A thread that has chosen one with uselocale() keeps
// it.
template <auto Function, class... Arguments>
auto InOwnLocale(Caller caller, Arguments... arguments) {
  const locale_t before = uselocale(nullptr);
  if (before == LC_GLOBAL_LOCALE) uselocale(LocaleOf(caller));
  const auto result = Function(arguments...);
  uselocale(before);
  return result;
}

// For setlocale, and for the functions through which Python follows it.
Replacements LocaleReplacements();

}  // namespace torch_deploy::loader
