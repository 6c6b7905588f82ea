// A module that tells how it was built. It uses no torch header, so it compiles in a second.
#include <Python.h>

#include "tests/rules/extension/probe_answer.h"

#if defined(__AVX256__) || defined(__AVX512__)
#include <immintrin.h>
#endif
#ifdef PROBE_VERBS
#include <infiniband/verbs.h>
#endif

const char* kernel_compiler(void);
int kernel_lanes(void);

#define QUOTE(name) #name
#define TEXT(name) QUOTE(name)
#define PASTE(left, right) left##right
#define JOIN(left, right) PASTE(left, right)

static int fill(PyObject* module) {
#if defined(WITH_CUDA)
  PyModule_AddStringConstant(module, "variant", "cuda");
#elif defined(WITH_ACME)
  PyModule_AddStringConstant(module, "variant", "acme");
  PyModule_AddStringConstant(module, "kernel_compiler", kernel_compiler());
  PyModule_AddIntConstant(module, "kernel_lanes", kernel_lanes());
#else
  PyModule_AddStringConstant(module, "variant", "cpu");
#endif
#ifdef __AVX256__
  volatile int three = 3;
  const __m256i sum = _mm256_add_epi32(_mm256_set1_epi32(three), _mm256_set1_epi32(4));
  PyModule_AddIntConstant(module, "simd_sum", _mm256_extract_epi32(sum, 7));
#endif
#ifdef PROBE_VERBS
  PyModule_AddStringConstant(module, "port_state", ibv_port_state_str(IBV_PORT_ACTIVE));
#endif
  return PyModule_AddIntConstant(module, "answer", ANSWER);
}

PyMODINIT_FUNC JOIN(PyInit_, TORCH_EXTENSION_NAME)(void) {
  static PyModuleDef_Slot slots[] = {{Py_mod_exec, (void*)fill}, {0, NULL}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = TEXT(TORCH_EXTENSION_NAME),
                                   .m_slots = slots};
  return PyModuleDef_Init(&definition);
}
