#include <cuda.h>

#include <cute/layout.hpp>

extern "C" int offset_in_layout(int row, int column) {
  return cute::make_layout(cute::make_shape(4, 8))(row, column);
}

extern "C" int start_driver() { return cuInit(0); }
