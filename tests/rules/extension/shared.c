int from_shared_library(void) { return 5; }
