// Where this header was while torch::deploy was part of PyTorch.
#pragma once

#include <multipy/runtime/Exception.h>  // IWYU pragma: export
