#pragma once

// GCC gives this variable an STB_GNU_UNIQUE symbol in each library that uses it.
inline int& Unique() {
  static int value = 0;
  return value;
}
