#include "interpreter/loader/libc_overrides/openssl_config.h"

#include <fnmatch.h>

#include <cstdlib>
#include <cstring>
#include <string>

#include "interpreter/loader/libc_overrides/process_state.h"
#include "interpreter/loader/linking/instance.h"

namespace torch_deploy::loader {

bool IsOpensslConfig(Caller caller, const char* path, const char* mode) {
  const FoundLibrary& found = caller.instance().found;
  if (!found.library->is_in_memory() || fnmatch("*/libcrypto.so*", found.path.c_str(), 0) != 0 ||
      *mode != 'r') {
    return false;
  }
  const char* chosen = caller.state().environment.Get("OPENSSL_CONF");
  return fnmatch("*.@(cnf|conf|config)", path, FNM_EXTMATCH) == 0 ||
         (chosen && strcmp(chosen, path) == 0);
}

FILE* WithoutRedHatOptions(FILE* config) {
  std::string kept;
  char* line = nullptr;
  for (size_t capacity = 0; getline(&line, &capacity, config) > 0;) {
    if (strncmp(line + strspn(line, " \t"), "rh-", 3) == 0) kept += '#';
    kept += line;
  }
  free(line);
  fclose(config);
  FILE* const stream = fmemopen(nullptr, kept.size() + 1, "w+");
  if (!stream) return nullptr;
  fputs(kept.c_str(), stream);
  rewind(stream);
  return stream;
}

}  // namespace torch_deploy::loader
