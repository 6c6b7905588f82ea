int thousands(void) { return 1000; }
