// For native code that runs inside an interpreter. In C or C++.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

// The address of a symbol in the calling interpreter's own payload, libpython or, once that is
// loaded, torch. Null if it has none: what only the host program defines is never returned.
//
// Only the variant "all" has this function. Anywhere else its own address is null.
__attribute__((weak, visibility("default"))) void* torch_deploy_find_symbol(const char* name);

#ifdef __cplusplus
}
#endif
