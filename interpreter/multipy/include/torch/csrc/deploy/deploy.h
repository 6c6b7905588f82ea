// Where this header was while torch::deploy was part of PyTorch.
#pragma once

#include <multipy/runtime/deploy.h>  // IWYU pragma: export
