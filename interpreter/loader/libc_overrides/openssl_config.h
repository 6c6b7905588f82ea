// Red Hat's openssl.cnf has options that only its own OpenSSL knows, and makes unknown options
// errors. The OpenSSL in a payload reads it without them, and so follows the rest of the policy.
#pragma once

#include <cstdio>

#include "interpreter/loader/libc_overrides/caller.h"

namespace torch_deploy::loader {

// Whether this call of fopen() is a payload's OpenSSL reading its configuration.
bool IsOpensslConfig(Caller caller, const char* path, const char* mode);
// Closes `config`, and returns a stream of its other lines.
FILE* WithoutRedHatOptions(FILE* config);

}  // namespace torch_deploy::loader
