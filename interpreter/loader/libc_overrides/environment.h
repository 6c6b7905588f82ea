// Changes to the environment that are safe while other threads call getenv(). glibc's own
// setenv() frees the array that such a thread may be reading. These never free anything.
#pragma once

namespace torch_deploy::loader {

// As getenv(), setenv(), unsetenv() and putenv().
char* GetVariable(const char* name);
int SetVariable(const char* name, const char* value, int overwrite);
int UnsetVariable(const char* name);
int PutVariable(char* entry);

// Sets a variable for as long as it lives, unless the user has set it.
class TemporaryVariable {
 public:
  TemporaryVariable(const char* name, const char* value);
  TemporaryVariable(const TemporaryVariable&) = delete;
  ~TemporaryVariable();

 private:
  const char* name_;  // null if the user's value stands
};

}  // namespace torch_deploy::loader
