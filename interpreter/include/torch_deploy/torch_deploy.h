// Runs PyTorch code in many Python interpreters of this process. Needs neither libtorch nor Python.
#pragma once

#if __cplusplus < 201703L
#error "torch_deploy needs C++17. Add -std=c++17 to this target's copts, or use deploy_binary."
#endif

#include "torch_deploy/error.h"    // IWYU pragma: export
#include "torch_deploy/future.h"   // IWYU pragma: export
#include "torch_deploy/object.h"   // IWYU pragma: export
#include "torch_deploy/options.h"  // IWYU pragma: export
#include "torch_deploy/pool.h"     // IWYU pragma: export
#include "torch_deploy/stats.h"    // IWYU pragma: export
#include "torch_deploy/tensor.h"   // IWYU pragma: export
#include "torch_deploy/value.h"    // IWYU pragma: export
