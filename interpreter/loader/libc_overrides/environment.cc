#include "interpreter/loader/libc_overrides/environment.h"

#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <mutex>
#include <unordered_set>

#include "interpreter/loader/libc_overrides/process_state.h"
#include "interpreter/loader/libc_overrides/shared_default.h"
#include "interpreter/loader/linking/instance.h"
#include "interpreter/loader/linking/library.h"

namespace torch_deploy::loader {
namespace {

template <class T>
void Publish(T& place, T value) {
  __atomic_store_n(&place, value, __ATOMIC_RELEASE);
}

// One lasting copy for all namespaces. Use under LoaderMutex().
char* Keep(const std::string& entry) {
  static auto& kept = *new std::unordered_set<std::string>;
  return const_cast<char*>(kept.insert(entry).first->c_str());
}

bool IsValidName(const char* name) {
  if (name && *name && !strchr(name, '=')) return true;
  errno = EINVAL;
  return false;
}

template <auto Method, class... Arguments>
auto OfCaller(Caller caller, Arguments... arguments) {
  return (caller.state().environment.*Method)(arguments...);
}

template <auto Method, auto OfProcess, class... Arguments>
auto OfThread(Arguments... arguments) {
  ProcessState* const state = ProcessState::OfThisThread();
  return state ? (state->environment.*Method)(arguments...) : OfProcess(arguments...);
}

// OpenBLAS sizes its thread pool as it loads, by default for all the cores in every interpreter.
const char* Getenv(Caller caller, const char* name) {
  const char* const value = caller.state().environment.Get(name);
  const bool is_blas_asking = !value && strcmp(name, "OPENBLAS_NUM_THREADS") == 0 &&
                              strstr(caller.instance().found.path.c_str(), "openblas");
  return is_blas_asking ? "1" : value;
}

const char* SharedGetenv(const char* name) {
  const char* const value = OfThread<&Environment::Get, getenv>(name);
  return value ? value : SharedDefault::Of(name);
}

int Clear(Caller caller) {
  caller.state().environment.Assign({});
  return 0;
}

}  // namespace

std::vector<std::string> ProcessVariables() {
  std::vector<std::string> variables;
  for (char** entry = environ; entry && *entry; ++entry) variables.push_back(*entry);
  return variables;
}

void Environment::Assign(const std::vector<std::string>& variables) {
  const std::lock_guard lock(LoaderMutex());
  std::vector<char*> array;
  for (const std::string& variable : variables) array.push_back(Keep(variable));
  array.push_back(nullptr);
  if (!arrays_.empty() && entries_ == arrays_.back().data() && array == arrays_.back()) return;
  Publish(entries_, arrays_.emplace_back(std::move(array)).data());
}

char** Environment::Find(std::string_view name) const {
  for (char** entry = entries_; entry && *entry; ++entry) {
    if (!strncmp(*entry, name.data(), name.size()) && (*entry)[name.size()] == '=') return entry;
  }
  return nullptr;
}

// Makes the entries a part of the newest array, with room for one more. Returns their number.
size_t Environment::Reserve() {
  size_t count = 0;
  while (entries_ && entries_[count]) ++count;
  if (std::less()(entries_, arrays_.back().data()) ||
      std::less()(&arrays_.back().back(), entries_ + count + 1)) {
    std::vector<char*>& array = arrays_.emplace_back(2 * count + 2, nullptr);
    std::copy_n(entries_, count, array.begin());
    Publish(entries_, array.data());
  }
  return count;
}

char* Environment::Get(const char* name) const {
  const size_t size = strlen(name);
  // Each entry is read once, as Unset() may put another in its place.
  char* entry;
  for (char** next = entries_; next && (entry = __atomic_load_n(next, __ATOMIC_ACQUIRE)); ++next) {
    if (!strncmp(entry, name, size) && entry[size] == '=') return entry + size + 1;
  }
  return nullptr;
}

int Environment::Set(const char* name, const char* value, int overwrite) {
  if (!IsValidName(name)) return -1;
  const std::lock_guard lock(LoaderMutex());
  return !overwrite && Find(name) ? 0 : Put(Keep(std::string(name) + "=" + value));
}

int Environment::Unset(const char* name) {
  if (!IsValidName(name)) return -1;
  const std::lock_guard lock(LoaderMutex());
  while (Find(name)) {
    Reserve();
    // The first entry fills the gap. Moving a later one down could hide it from a reader.
    Publish(*Find(name), entries_[0]);
    Publish(entries_, entries_ + 1);
  }
  return 0;
}

int Environment::Put(char* entry) {
  const char* equals = strchr(entry, '=');
  if (!equals) return Unset(entry);
  const std::lock_guard lock(LoaderMutex());
  char** place = Find(std::string_view(entry, equals - entry));
  if (!place) {
    const size_t count = Reserve();
    entries_[count + 1] = nullptr;
    place = &entries_[count];
  }
  Publish(*place, entry);
  return 0;
}

TemporaryVariable::TemporaryVariable(const char* name, const char* value)
    : environment_(ProcessState::OfThisThread()->environment),
      name_(environment_.Get(name) ? nullptr : name) {
  if (name_) environment_.Set(name, value, 0);
}

TemporaryVariable::~TemporaryVariable() {
  if (name_) environment_.Unset(name_);
}

bool IsNameOfEnviron(std::string_view symbol) {
  return symbol == "environ" || symbol == "_environ" || symbol == "__environ";
}

Replacements EnvironmentReplacements() {
  using Text = const char*;
  Replacements all = {{"clearenv", AddressOf(Clear)},
                      {"getenv", AddressOf(Getenv)},
                      {"putenv", AddressOf(OfCaller<&Environment::Put, char*>)},
                      {"setenv", AddressOf(OfCaller<&Environment::Set, Text, Text, int>)},
                      {"unsetenv", AddressOf(OfCaller<&Environment::Unset, Text>)}};
  if (!getauxval(AT_SECURE)) all["secure_getenv"] = all["__secure_getenv"] = all["getenv"];
  return all;
}

Replacements SharedEnvironmentReplacements() {
  using Text = const char*;
  Replacements all = {{"getenv", AddressOf(SharedGetenv)},
                      {"putenv", AddressOf(OfThread<&Environment::Put, putenv, char*>)},
                      {"setenv", AddressOf(OfThread<&Environment::Set, setenv, Text, Text, int>)},
                      {"unsetenv", AddressOf(OfThread<&Environment::Unset, unsetenv, Text>)}};
  if (!getauxval(AT_SECURE)) all["secure_getenv"] = all["__secure_getenv"] = all["getenv"];
  return all;
}

}  // namespace torch_deploy::loader
