#pragma once

#include <stdexcept>
#include <string>

namespace torch::deploy::internal {

[[noreturn]] inline void FailCheck(const char* file, int line, const char* check,
                                   const std::string& message = "") {
  throw std::runtime_error(std::string(file) + ":" + std::to_string(line) + ": " + check +
                           " does not hold. " + message);
}

}  // namespace torch::deploy::internal

// Both take a condition and perhaps a message, and throw a std::runtime_error unless it holds.
#define MULTIPY_CHECK(condition, ...)                                                    \
  if (!(condition)) {                                                                    \
    ::torch::deploy::internal::FailCheck(__FILE__, __LINE__, #condition, {__VA_ARGS__}); \
  }
#define MULTIPY_INTERNAL_ASSERT MULTIPY_CHECK
