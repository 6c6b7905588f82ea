#include "interpreter/loader/libc_overrides/hidden_state.h"

#include <grp.h>
#include <mntent.h>
#include <netdb.h>
#include <pwd.h>
#include <shadow.h>
#include <utmpx.h>

#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <list>
#include <optional>
#include <vector>

#include "interpreter/loader/libc_overrides/process_state.h"
#include "interpreter/loader/linking/library.h"

namespace torch_deploy::loader {
namespace {

// A child of fork() may find the mutex held by a thread that it does not have.
std::unique_lock<std::mutex> LockRandom(Caller caller) {
  std::unique_lock lock(caller.state().hidden.random_mutex, std::try_to_lock);
  if (!lock && caller.state().IsInHost()) lock.lock();
  return lock;
}

long Random(Caller caller) {
  const auto lock = LockRandom(caller);
  int32_t result;
  random_r(&caller.state().hidden.random, &result);
  return result;
}

void SeedRandom(Caller caller, unsigned seed) {
  const auto lock = LockRandom(caller);
  srandom_r(seed, &caller.state().hidden.random);
}

// A table begins with one word that says how it is used.
char* TableOf(const random_data& data) { return reinterpret_cast<char*>(data.state - 1); }

char* Initstate(Caller caller, unsigned seed, char* table, size_t size) {
  const auto lock = LockRandom(caller);
  random_data& data = caller.state().hidden.random;
  char* const before = TableOf(data);
  return initstate_r(seed, table, size, &data) == 0 ? before : nullptr;
}

char* Setstate(Caller caller, char* table) {
  const auto lock = LockRandom(caller);
  random_data& data = caller.state().hidden.random;
  char* const before = TableOf(data);
  return setstate_r(table, &data) == 0 ? before : nullptr;
}

template <class Result, auto Function, class... Arguments>
Result Draw48(Caller caller, Arguments... arguments) {
  Result result;
  Function(arguments..., &caller.state().hidden.random48, &result);
  return result;
}

template <auto Function, class Seed>
unsigned short* Seed48(Caller caller, Seed seed) {
  Function(seed, &caller.state().hidden.random48);
  return caller.state().hidden.random48.__old_x;
}

char* Strtok(char* text, const char* delimiters) {
  static thread_local char* rest;
  return strtok_r(text, delimiters, &rest);
}

tm* Gmtime(const time_t* time) {
  static thread_local tm fields;
  return gmtime_r(time, &fields);
}

char* Asctime(const tm* fields) {
  static thread_local char text[26];
  return asctime_r(fields, text);
}

template <class Entry>
struct Found {
  Entry entry;
  std::vector<char> buffer = std::vector<char>(1024);
};

// Calls the reentrant version, with as large a buffer as it needs.
template <class Entry, auto Function, class... Keys>
Entry* FindInto(Found<Entry>& found, Keys... keys) {
  Entry* result = nullptr;
  int error;
  while ((error = Function(keys..., &found.entry, found.buffer.data(), found.buffer.size(),
                           &result)) == ERANGE) {
    found.buffer.resize(2 * found.buffer.size());
  }
  if (error) errno = error;
  return result;
}

template <class Entry, auto Function, class... Keys>
Entry* Find(Keys... keys) {
  static thread_local Found<Entry> found;
  return FindInto<Entry, Function>(found, keys...);
}

int HostByName(const char* name, hostent* entry, char* buffer, size_t size, hostent** result) {
  return gethostbyname_r(name, entry, buffer, size, result, &h_errno);
}

int NextLogin(utmpx* entry, char*, size_t, utmpx** result) {
  if ((*result = getutxent())) *result = &(*entry = **result);
  return 0;
}

// The C library has one position in each database. So a thread reads all of it at once.
template <class Entry, auto Begin, auto Next, auto End>
struct Database {
  static void Rewind() { Unread().reset(); }

  static Entry* Read() {
    std::optional<std::list<Found<Entry>>>& unread = Unread();
    if (!unread) {
      const std::lock_guard lock(LoaderMutex());
      Begin();
      for (unread.emplace(); FindInto<Entry, Next>(unread->emplace_back());) {
      }
      unread->pop_back();
      End();
    } else if (!unread->empty()) {
      unread->pop_front();
    }
    return unread->empty() ? nullptr : &unread->front().entry;
  }

  // The first is the one that Read() returned last.
  static std::optional<std::list<Found<Entry>>>& Unread() {
    static thread_local std::optional<std::list<Found<Entry>>> unread;
    return unread;
  }
};
using Users = Database<passwd, setpwent, getpwent_r, endpwent>;
using Groups = Database<group, setgrent, getgrent_r, endgrent>;
using Passwords = Database<spwd, setspent, getspent_r, endspent>;
using Logins = Database<utmpx, setutxent, NextLogin, endutxent>;

mntent* NextMount(FILE* table) {
  static thread_local Found<mntent> found = {{}, std::vector<char>(4096)};
  return getmntent_r(table, &found.entry, found.buffer.data(), found.buffer.size());
}

void Openlog(Caller caller, const char* name, int, int facility) {
  HiddenState& state = caller.state().hidden;
  snprintf(state.log_name, sizeof state.log_name, "%s", name ? name : "");
  if (facility) state.log_facility = facility;
}

void Closelog(Caller caller) { Openlog(caller, nullptr, 0, 0); }

int Setlogmask(Caller caller, int mask) {
  std::atomic<int>& own = caller.state().hidden.log_mask;
  return mask ? own.exchange(mask) : own.load();
}

// The connection and the tag are the host's. The namespace's name begins the message.
void Vsyslog(int priority, const char* format, va_list arguments) {
  const ProcessState* const state = ProcessState::OfThisThread();
  if (!state) return vsyslog(priority, format, arguments);
  const HiddenState& own = state->hidden;
  char* text;
  if (!(own.log_mask & LOG_MASK(LOG_PRI(priority))) || vasprintf(&text, format, arguments) < 0)
    return;
  if (!(priority & LOG_FACMASK)) priority |= own.log_facility;
  syslog(priority, "%s%s%s", own.log_name, *own.log_name ? ": " : "", text);
  free(text);
}

void Syslog(int priority, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  Vsyslog(priority, format, arguments);
  va_end(arguments);
}

void CheckedSyslog(int priority, int, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  Vsyslog(priority, format, arguments);
  va_end(arguments);
}

}  // namespace

HiddenState::HiddenState() { initstate_r(1, random_table, sizeof random_table, &random); }

Replacements SyslogReplacements() {
  return {{"__syslog_chk", AddressOf(CheckedSyslog)},
          {"syslog", AddressOf(Syslog)},
          {"vsyslog", AddressOf(Vsyslog)}};
}

Replacements HiddenStateReplacements() {
  using Text = const char*;
  using Words = unsigned short*;
  return {
      {"asctime", AddressOf(Asctime)},
      {"closelog", AddressOf(Closelog)},
      {"drand48", AddressOf(Draw48<double, drand48_r>)},
      {"endgrent", AddressOf(Groups::Rewind)},
      {"endpwent", AddressOf(Users::Rewind)},
      {"endspent", AddressOf(Passwords::Rewind)},
      {"endutxent", AddressOf(Logins::Rewind)},
      {"erand48", AddressOf(Draw48<double, erand48_r, Words>)},
      {"getgrent", AddressOf(Groups::Read)},
      {"getgrgid", AddressOf(Find<group, getgrgid_r, gid_t>)},
      {"getgrnam", AddressOf(Find<group, getgrnam_r, Text>)},
      {"gethostbyname", AddressOf(Find<hostent, HostByName, Text>)},
      {"getmntent", AddressOf(NextMount)},
      {"getprotobyname", AddressOf(Find<protoent, getprotobyname_r, Text>)},
      {"getpwent", AddressOf(Users::Read)},
      {"getpwnam", AddressOf(Find<passwd, getpwnam_r, Text>)},
      {"getpwuid", AddressOf(Find<passwd, getpwuid_r, uid_t>)},
      {"getservbyname", AddressOf(Find<servent, getservbyname_r, Text, Text>)},
      {"getservbyport", AddressOf(Find<servent, getservbyport_r, int, Text>)},
      {"getspent", AddressOf(Passwords::Read)},
      {"getspnam", AddressOf(Find<spwd, getspnam_r, Text>)},
      {"getutxent", AddressOf(Logins::Read)},
      {"gmtime", AddressOf(Gmtime)},
      {"initstate", AddressOf(Initstate)},
      {"jrand48", AddressOf(Draw48<long, jrand48_r, Words>)},
      {"lcong48", AddressOf(Seed48<lcong48_r, Words>)},
      {"lrand48", AddressOf(Draw48<long, lrand48_r>)},
      {"mrand48", AddressOf(Draw48<long, mrand48_r>)},
      {"nrand48", AddressOf(Draw48<long, nrand48_r, Words>)},
      {"openlog", AddressOf(Openlog)},
      {"rand", AddressOf(Random)},
      {"random", AddressOf(Random)},
      {"seed48", AddressOf(Seed48<seed48_r, Words>)},
      {"setgrent", AddressOf(Groups::Rewind)},
      {"setlogmask", AddressOf(Setlogmask)},
      {"setpwent", AddressOf(Users::Rewind)},
      {"setspent", AddressOf(Passwords::Rewind)},
      {"setstate", AddressOf(Setstate)},
      {"setutxent", AddressOf(Logins::Rewind)},
      {"srand", AddressOf(SeedRandom)},
      {"srand48", AddressOf(Seed48<srand48_r, long>)},
      {"srandom", AddressOf(SeedRandom)},
      {"strtok", AddressOf(Strtok)},
  };
}

}  // namespace torch_deploy::loader
