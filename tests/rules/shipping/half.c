int half_answer(void) { return 21; }
