// Declares all that a module with py_limited_api or torch_stable_abi may use of Python and of
// torch. It is only preprocessed. link_module.py looks for the module's symbols in the result.

#ifdef Py_LIMITED_API
#include <Python.h>
#include <structmember.h>
#endif

#ifdef TORCH_TARGET_VERSION
#define USE_CUDA
#include <torch/csrc/stable/version.h>
// These need the version.
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/csrc/inductor/aoti_torch/generated/c_shim_aten.h>
#include <torch/csrc/inductor/aoti_torch/generated/c_shim_cpu.h>
#include <torch/csrc/inductor/aoti_torch/generated/c_shim_cuda.h>
#include <torch/csrc/stable/c/shim.h>
#endif
