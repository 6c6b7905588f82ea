// Preprocessed before anything that runs beside torch is compiled.
#include <cstddef>

// clang-format off
#if defined(_LIBCPP_VERSION)
#error "This C++ toolchain uses libc++, but torch's wheels use libstdc++, and the two do not mix. Build with -stdlib=libstdc++, or choose another toolchain."
#elif (!defined(__clang__) && __GNUC__ < 10) || _GLIBCXX_RELEASE < 10
#error "rules_pytorch needs GCC 10 or later, or clang with the libstdc++ of such a GCC. Install one, and choose it with --repo_env=CC=PATH or as Bazel's C++ toolchain."
#endif
// clang-format on
