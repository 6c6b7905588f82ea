#include "interpreter/loader/environment.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "interpreter/loader/library.h"

namespace torch_deploy::loader {
namespace {

// The newest array is the last. It has room to grow, so that few are left behind.
auto& Arrays() {
  static auto& arrays = *new std::vector<std::vector<char*>>;
  return arrays;
}

template <class T>
void Publish(T& place, T value) {
  __atomic_store_n(&place, value, __ATOMIC_RELEASE);
}

size_t Count() {
  size_t count = 0;
  while (environ && environ[count]) ++count;
  return count;
}

char** Find(std::string_view name) {
  for (char** entry = environ; entry && *entry; ++entry) {
    if (!strncmp(*entry, name.data(), name.size()) && (*entry)[name.size()] == '=') return entry;
  }
  return nullptr;
}

void PublishCopy(size_t spare, const char* omitted) {
  const size_t count = Count();
  std::vector<char*>& array = Arrays().emplace_back(count + spare + 1, nullptr);
  std::remove_copy(environ, environ + count, array.begin(), omitted);
  Publish(environ, array.data());
}

void Put(std::string_view name, char* entry) {
  if (char** existing = Find(name)) return Publish(*existing, entry);
  const size_t count = Count();
  if (Arrays().empty() || environ != Arrays().back().data() || count + 2 > Arrays().back().size()) {
    PublishCopy(count + 1, nullptr);
  }
  environ[count + 1] = nullptr;
  Publish(environ[count], entry);
}

bool IsValidName(const char* name) {
  if (name && *name && !strchr(name, '=')) return true;
  errno = EINVAL;
  return false;
}

}  // namespace

int SetVariable(const char* name, const char* value, int overwrite) {
  if (!IsValidName(name)) return -1;
  const std::lock_guard lock(LoaderMutex());
  if (!overwrite && Find(name)) return 0;
  static auto& entries = *new std::unordered_set<std::string>;
  Put(name, const_cast<char*>(entries.insert(std::string(name) + "=" + value).first->c_str()));
  return 0;
}

int UnsetVariable(const char* name) {
  if (!IsValidName(name)) return -1;
  const std::lock_guard lock(LoaderMutex());
  while (char** entry = Find(name)) {
    if (entry[1]) {
      PublishCopy(0, *entry);  // Closing the gap in place could hide an entry from a reader.
    } else {
      Publish<char*>(*entry, nullptr);
    }
  }
  return 0;
}

int PutVariable(char* entry) {
  const char* equals = strchr(entry, '=');
  if (!equals) return UnsetVariable(entry);
  const std::lock_guard lock(LoaderMutex());
  Put(std::string_view(entry, equals - entry), entry);
  return 0;
}

TemporaryVariable::TemporaryVariable(const char* name, const char* value)
    : name_(getenv(name) ? nullptr : name) {
  if (name_) SetVariable(name, value, 0);
}

TemporaryVariable::~TemporaryVariable() {
  if (name_) UnsetVariable(name_);
}

}  // namespace torch_deploy::loader
