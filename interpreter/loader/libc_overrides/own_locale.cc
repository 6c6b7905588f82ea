#include "interpreter/loader/libc_overrides/own_locale.h"

#include <langinfo.h>
#include <libintl.h>

#include <cstdlib>
#include <cstring>
#include <cwchar>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#include "interpreter/loader/libc_overrides/process_state.h"
#include "interpreter/loader/linking/library.h"

namespace torch_deploy::loader {
namespace {

// In the order in which glibc lists them.
constexpr std::pair<int, const char*> kCategories[] = {{LC_CTYPE, "LC_CTYPE"},
                                                       {LC_NUMERIC, "LC_NUMERIC"},
                                                       {LC_TIME, "LC_TIME"},
                                                       {LC_COLLATE, "LC_COLLATE"},
                                                       {LC_MONETARY, "LC_MONETARY"},
                                                       {LC_MESSAGES, "LC_MESSAGES"},
                                                       {LC_PAPER, "LC_PAPER"},
                                                       {LC_NAME, "LC_NAME"},
                                                       {LC_ADDRESS, "LC_ADDRESS"},
                                                       {LC_TELEPHONE, "LC_TELEPHONE"},
                                                       {LC_MEASUREMENT, "LC_MEASUREMENT"},
                                                       {LC_IDENTIFICATION, "LC_IDENTIFICATION"}};

// The name for LC_ALL: the one that all categories have, or else a list.
template <class NameOf>
std::string WholeName(NameOf name_of) {
  std::string list;
  std::set<std::string> names;
  for (const auto& [category, variable] : kCategories) {
    const std::string& name = *names.insert(name_of(category, variable)).first;
    list += (list.empty() ? "" : ";") + (variable + ("=" + name));
  }
  return names.size() == 1 ? *names.begin() : list;
}

// Null if there is none. Another thread may be using a locale, so each is made once and kept.
locale_t LocaleNamed(const std::string& name) {
  static auto& made = *new std::map<std::string, locale_t>;
  const std::lock_guard lock(LoaderMutex());
  locale_t& locale = made[name];
  if (!locale) locale = newlocale(LC_ALL_MASK, name.c_str(), nullptr);
  return locale;
}

const char* NameIn(const Environment& environment, const char* category_variable) {
  for (const char* variable : {"LC_ALL", category_variable, "LANG"}) {
    if (const char* name = environment.Get(variable); name && *name) return name;
  }
  return "C";
}

const char* SetLocale(Caller caller, int category, const char* name) {
  ProcessState& state = caller.state();
  if (category < 0 || category > LC_IDENTIFICATION) return nullptr;
  if (name && !state.locale.Set(category, name, state.environment)) return nullptr;
  return state.locale.Name(category);
}

// The C library fills one struct for all callers.
lconv* Conventions(Caller caller) {
  static thread_local lconv conventions;
  const std::lock_guard lock(LoaderMutex());
  conventions = *InOwnLocale<localeconv>(caller);
  return &conventions;
}

const char* Textdomain(Caller caller, const char* name) {
  static auto& names = *new std::set<std::string>;
  std::atomic<const char*>& domain = caller.state().locale.text_domain;
  const std::lock_guard lock(LoaderMutex());
  if (name) domain = names.insert(*name ? name : "messages").first->c_str();
  return domain;
}

char* Dcgettext(Caller caller, const char* domain, const char* text, int category) {
  if (!domain) domain = caller.state().locale.text_domain;
  return InOwnLocale<dcgettext>(caller, domain, text, category);
}

char* Dgettext(Caller caller, const char* domain, const char* text) {
  return Dcgettext(caller, domain, text, LC_MESSAGES);
}

char* Gettext(Caller caller, const char* text) { return Dgettext(caller, nullptr, text); }

}  // namespace

OwnLocale::OwnLocale() {
  const locale_t locale = LocaleNamed(WholeName([](int category, const char*) {
    return category == LC_CTYPE ? setlocale(LC_CTYPE, nullptr) : "C";
  }));
  current_ = locale ? locale : LocaleNamed("C");
}

bool OwnLocale::Set(int category, const char* name, const Environment& environment) {
  const auto name_of = [&](int each, const char* variable) {
    if (each != category && category != LC_ALL) return Name(each);
    return *name ? name : NameIn(environment, variable);
  };
  const locale_t locale = LocaleNamed(WholeName(name_of));
  if (locale) current_ = locale;
  return locale;
}

const char* OwnLocale::Name(int category) const {
  if (category != LC_ALL) return nl_langinfo_l(_NL_LOCALE_NAME(category), current_);
  static auto& names = *new std::set<std::string>;
  const std::lock_guard lock(LoaderMutex());
  return names.insert(WholeName([this](int each, const char*) { return Name(each); }))
      .first->c_str();
}

locale_t LocaleOf(Caller caller) { return caller.state().locale.Get(); }

Replacements LocaleReplacements() {
  using Text = const char*;
  using Wide = const wchar_t*;
  return {
      {"dcgettext", AddressOf(Dcgettext)},
      {"dgettext", AddressOf(Dgettext)},
      {"gettext", AddressOf(Gettext)},
      {"localeconv", AddressOf(Conventions)},
      {"mbrtowc", AddressOf(InOwnLocale<mbrtowc, wchar_t*, Text, size_t, mbstate_t*>)},
      {"mbstowcs", AddressOf(InOwnLocale<mbstowcs, wchar_t*, Text, size_t>)},
      {"nl_langinfo", AddressOf(InOwnLocale<nl_langinfo, nl_item>)},
      {"setlocale", AddressOf(SetLocale)},
      {"textdomain", AddressOf(Textdomain)},
      {"wcscoll", AddressOf(InOwnLocale<wcscoll, Wide, Wide>)},
      {"wcstombs", AddressOf(InOwnLocale<wcstombs, char*, Wide, size_t>)},
      {"wcsxfrm", AddressOf(InOwnLocale<wcsxfrm, wchar_t*, Wide, size_t>)},
  };
}

}  // namespace torch_deploy::loader
