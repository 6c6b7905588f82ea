#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "interpreter/loader/libc_overrides/caller.h"

namespace torch_deploy::loader {

// "NAME=value" for each variable, of the process itself.
std::vector<std::string> ProcessVariables();

// A namespace's variables, at first the process's. Other threads may read them during a change,
// so nothing is ever freed.
class Environment {
 public:
  Environment() { Assign(ProcessVariables()); }
  Environment(const Environment&) = delete;

  // What its libraries know as `environ`.
  char**& entries() { return entries_; }
  void Assign(const std::vector<std::string>& variables);

  // As getenv(), setenv(), unsetenv() and putenv().
  char* Get(const char* name) const;
  int Set(const char* name, const char* value, int overwrite);
  int Unset(const char* name);
  int Put(char* entry);

 private:
  char** Find(std::string_view name) const;
  size_t Reserve();

  char** entries_ = nullptr;
  // The newest is the last. It has room to grow, so that few are left behind.
  std::vector<std::vector<char*>> arrays_;
};

// Sets a variable of this thread's namespace for as long as it lives, unless the user has set it.
class TemporaryVariable {
 public:
  TemporaryVariable(const char* name, const char* value);
  TemporaryVariable(const TemporaryVariable&) = delete;
  ~TemporaryVariable();

 private:
  Environment& environment_;
  const char* name_;  // null if the user's value stands
};

bool IsNameOfEnviron(std::string_view symbol);

// For getenv, setenv and their kin.
Replacements EnvironmentReplacements();
// For the same in shared libraries, which get the variables of the thread that calls them.
Replacements SharedEnvironmentReplacements();

}  // namespace torch_deploy::loader
