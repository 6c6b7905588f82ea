// Wheels are not built with sanitizers. LeakSanitizer would take Python's objects for leaks, and
// ThreadSanitizer, which cannot see their atomics, would report races.
#pragma once

// Null in a program without that sanitizer.
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void __lsan_disable();
[[gnu::weak, gnu::visibility("default")]] void __lsan_enable();
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreReadsBegin(const char*, int);
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreReadsEnd(const char*, int);
}

namespace torch_deploy::loader {

// While it lives, this thread runs private libraries, and those two sanitizers look away.
class Unsanitized {
 public:
  Unsanitized() {
    if (__lsan_disable) __lsan_disable();
    if (AnnotateIgnoreReadsBegin) AnnotateIgnoreReadsBegin(__FILE__, __LINE__);  // and writes
  }
  Unsanitized(const Unsanitized&) = delete;
  ~Unsanitized() {
    if (__lsan_enable) __lsan_enable();
    if (AnnotateIgnoreReadsEnd) AnnotateIgnoreReadsEnd(__FILE__, __LINE__);
  }
};

}  // namespace torch_deploy::loader
