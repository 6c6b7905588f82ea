#include "tests/rules/extension/generated/folder/one.h"

int from_header(void) { return ONE; }

int is_larger_after_adding_one(int value) { return value + 1 > value; }
