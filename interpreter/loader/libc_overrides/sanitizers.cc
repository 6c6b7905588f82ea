#include "interpreter/loader/libc_overrides/sanitizers.h"

#include <pthread.h>

#include <memory>

namespace torch_deploy::loader {
namespace {

struct ThreadStart {
  void* (*function)(void*);
  void* argument;
};

void* RunUnsanitized(void* start) {
  const Unsanitized scope;
  const ThreadStart copy = *std::unique_ptr<ThreadStart>(static_cast<ThreadStart*>(start));
  return copy.function(copy.argument);
}

int CreateThread(pthread_t* thread, const pthread_attr_t* attributes, void* (*function)(void*),
                 void* argument) {
  auto* start = new ThreadStart{function, argument};
  const int error = pthread_create(thread, attributes, RunUnsanitized, start);
  if (error) delete start;
  return error;
}

}  // namespace

Replacements SanitizerReplacements() {
  if (!__lsan_disable && !AnnotateIgnoreReadsBegin) return {};
  return {{"pthread_create", AddressOf(CreateThread)}};
}

}  // namespace torch_deploy::loader
