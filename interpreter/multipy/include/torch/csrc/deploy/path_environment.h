// Where this header was while torch::deploy was part of PyTorch.
#pragma once

#include <multipy/runtime/path_environment.h>  // IWYU pragma: export
