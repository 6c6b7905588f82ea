int answer(void) { return 49; }
