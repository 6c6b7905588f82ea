#include <cusparse.h>
#include <stdio.h>

int main(void) {
  int major = 0;
  cusparseGetProperty(MAJOR_VERSION, &major);
  puts(major == CUSPARSE_VER_MAJOR ? "same" : "different");
}
