#include <stdio.h>

int half_answer(void);

int main(void) { return printf("%d\n", half_answer()) < 0; }
