#include <cstdlib>
#include <stdexcept>

#include "tests/runtime/loader/unique.h"

namespace {
int count = std::atoi("100");  // Set by a constructor.
}

extern "C" int base_next() { return ++count; }
extern "C" int base_unique() { return ++Unique(); }
extern "C" void base_throw() { throw std::out_of_range("from base"); }
