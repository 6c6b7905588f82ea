// When preloaded, this makes the process's torch call itself 2.9.1.
#include <stdint.h>

uint64_t aoti_torch_abi_version(void) { return 2ULL << 56 | 9ULL << 48 | 1ULL << 40; }
