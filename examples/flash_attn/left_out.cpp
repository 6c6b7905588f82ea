// flash_api.cpp names every kernel. These take the place of those that the example does not build.
#include <cutlass/numeric_types.h>

#include "flash.h"

namespace FLASH_NAMESPACE {

constexpr char kLeftOut[] = "This build has only the forward kernels for head sizes of 33 to 64.";

#define LEAVE_OUT_ONE(function, Params, ...)          \
  template <>                                         \
  void function<__VA_ARGS__>(Params&, cudaStream_t) { \
    TORCH_CHECK(false, kLeftOut);                     \
  }
#define LEAVE_OUT(function, Params, size)                           \
  LEAVE_OUT_ONE(function, Params, cutlass::half_t, size, false)     \
  LEAVE_OUT_ONE(function, Params, cutlass::half_t, size, true)      \
  LEAVE_OUT_ONE(function, Params, cutlass::bfloat16_t, size, false) \
  LEAVE_OUT_ONE(function, Params, cutlass::bfloat16_t, size, true)
#define LEAVE_OUT_SIZE(size)                                      \
  LEAVE_OUT(run_mha_fwd_, Flash_fwd_params, size)                 \
  LEAVE_OUT(run_mha_fwd_splitkv_dispatch, Flash_fwd_params, size) \
  LEAVE_OUT(run_mha_bwd_, Flash_bwd_params, size)

LEAVE_OUT(run_mha_bwd_, Flash_bwd_params, 64)
LEAVE_OUT_SIZE(32)
LEAVE_OUT_SIZE(96)
LEAVE_OUT_SIZE(128)
LEAVE_OUT_SIZE(192)
LEAVE_OUT_SIZE(256)

}  // namespace FLASH_NAMESPACE
