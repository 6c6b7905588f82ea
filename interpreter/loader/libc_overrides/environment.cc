#include "interpreter/loader/libc_overrides/environment.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "interpreter/loader/linking/library.h"

namespace torch_deploy::loader {
namespace {

// torch.compile hands a kernel the address of one of its torch's functions in this variable, just
// before it loads the kernel. Another interpreter's address would crash it.
constexpr char kThreadVariable[] = "_TORCHINDUCTOR_PYOBJECT_TENSOR_DATA_PTR";
thread_local std::string thread_value;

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

// Makes `environ` a part of our newest array, with room for one more entry. Returns its length.
size_t Reserve() {
  const size_t count = Count();
  if (Arrays().empty() || std::less()(environ, Arrays().back().data()) ||
      std::less()(&Arrays().back().back(), environ + count + 1)) {
    std::vector<char*>& array = Arrays().emplace_back(2 * count + 2, nullptr);
    std::copy_n(environ, count, array.begin());
    Publish(environ, array.data());
  }
  return count;
}

void Put(std::string_view name, char* entry) {
  if (char** existing = Find(name)) return Publish(*existing, entry);
  const size_t count = Reserve();
  environ[count + 1] = nullptr;
  Publish(environ[count], entry);
}

bool IsValidName(const char* name) {
  if (name && *name && !strchr(name, '=')) return true;
  errno = EINVAL;
  return false;
}

}  // namespace

char* GetVariable(const char* name) {
  const bool is_own = strcmp(name, kThreadVariable) == 0 && !thread_value.empty();
  return is_own ? thread_value.data() : getenv(name);
}

int SetVariable(const char* name, const char* value, int overwrite) {
  if (!IsValidName(name)) return -1;
  if (strcmp(name, kThreadVariable) == 0) thread_value = value;
  const std::lock_guard lock(LoaderMutex());
  if (!overwrite && Find(name)) return 0;
  static auto& entries = *new std::unordered_set<std::string>;
  Put(name, const_cast<char*>(entries.insert(std::string(name) + "=" + value).first->c_str()));
  return 0;
}

int UnsetVariable(const char* name) {
  if (!IsValidName(name)) return -1;
  const std::lock_guard lock(LoaderMutex());
  while (Find(name)) {
    Reserve();
    // The first entry fills the gap. Moving a later one down could hide it from a reader.
    Publish(*Find(name), environ[0]);
    Publish(environ, environ + 1);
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
