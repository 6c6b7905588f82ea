#pragma once

#include <cstring>
#include <utility>

namespace torch_deploy::loader {

// While it lives, shared libraries on this thread read this value for a variable that is not set.
// Private libraries and other threads do not.
class SharedDefault {
 public:
  SharedDefault(const char* name, const char* value)
      : name_(name), value_(value), outer_(std::exchange(current_, this)) {}
  SharedDefault(const SharedDefault&) = delete;
  ~SharedDefault() { current_ = outer_; }

  // Null if there is none.
  static const char* Of(const char* name) {
    return current_ && std::strcmp(current_->name_, name) == 0 ? current_->value_ : nullptr;
  }

 private:
  static inline thread_local const SharedDefault* current_ = nullptr;
  const char *const name_, *const value_;
  const SharedDefault* const outer_;
};

}  // namespace torch_deploy::loader
