int from_c(void) { return sizeof('a'); }  // the size of an int in C, and 1 in C++
