#include "runtime.h"

int acme_devices(void) { return 3; }
