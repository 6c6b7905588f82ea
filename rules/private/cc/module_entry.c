// Linked into every extension. It keeps a module from running on a torch or a CPU that it was not
// built for, and makes an operator library importable.
//
// extension.bzl defines MODULE_NAME, OWN_INIT, BUILT_FOR, STABLE_ABI, CPU_FEATURE and CUDA_MAJOR.
// link_module.py makes torch's and CUDA's symbols weak, so that ld.so gets as far as the check.

#define Py_LIMITED_API 0x03090000
#include <Python.h>
#include <dlfcn.h>
#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// An operator library also loads into a program that has no Python.
#pragma weak PyErr_SetString
#pragma weak PyExc_ImportError
#pragma weak PyImport_ImportModule
#pragma weak PyModuleDef_Init
#pragma weak Py_DecRef
__attribute__((weak)) int PyGILState_Check(void);
__attribute__((weak)) uint64_t aoti_torch_abi_version(void);

// The sources' own PyInit function, if they have one.
__attribute__((weak)) PyObject* OWN_INIT(void);

#define QUOTE(name) #name
#define TEXT(name) QUOTE(name)
#define PASTE(left, right) left##right
#define JOIN(left, right) PASTE(left, right)
#define RELEASE(version) \
  (int)((version) >> 56), (int)((version) >> 48 & 255), (int)((version) >> 40 & 255)

static char refusal[512];

#ifdef CUDA_MAJOR
__attribute__((weak)) int cudaRuntimeGetVersion(int*);

// Goes by the name of torch's libcudart, because the function fails on a machine with no driver.
static void find_cuda_refusal(void) {
  char found[32] = "without CUDA";
  if (cudaRuntimeGetVersion) {
    Dl_info library;
    if (!dladdr((void*)cudaRuntimeGetVersion, &library)) return;
    const char* slash = strrchr(library.dli_fname, '/');
    const char* name = strstr(slash ? slash : library.dli_fname, "libcudart");
    const char* version = name ? strstr(name, ".so.") : NULL;
    int major = 0;
    for (const char* digit = version ? version + 4 : ""; *digit >= '0' && *digit <= '9'; ++digit) {
      major = major * 10 + *digit - '0';
    }
    if (!major || major == CUDA_MAJOR) return;
    snprintf(found, sizeof found, "for CUDA %d", major);
  }
  snprintf(refusal, sizeof refusal,
           "%s was built for CUDA %d, but this process has a torch %s. "
           "Install a torch for CUDA %d, or a build of this module for your torch.",
           TEXT(MODULE_NAME), CUDA_MAJOR, found, CUDA_MAJOR);
}
#endif

static void find_refusal(void) {
#ifdef CUDA_MAJOR
  find_cuda_refusal();
#endif
  const uint64_t running = aoti_torch_abi_version ? aoti_torch_abi_version() >> 40 << 40 : 0;
  if (STABLE_ABI ? running < BUILT_FOR : running != BUILT_FOR) {
    char found[32] = "older than 2.9";
    if (running) snprintf(found, sizeof found, "%d.%d.%d", RELEASE(running));
    snprintf(refusal, sizeof refusal,
             "%s was built for torch %d.%d.%d%s, but this process has torch %s. "
             "Rebuild it against this torch, or install the one that it was built for.",
             TEXT(MODULE_NAME), RELEASE(BUILT_FOR), STABLE_ABI ? " or later" : "", found);
  }
#ifdef CPU_FEATURE
  __builtin_cpu_init();
  if (!__builtin_cpu_supports(CPU_FEATURE)) {
    snprintf(refusal, sizeof refusal,
             "%s needs a CPU with %s, and this one has none. Rebuild it with a lower cpu_isa.",
             TEXT(MODULE_NAME), CPU_FEATURE);
  }
#endif
}

// They would call into the wrong torch. ld.so reads their number only after DT_INIT returns.
static void skip_constructors(void) {
  const uintptr_t page_size = (uintptr_t)sysconf(_SC_PAGESIZE);
  for (ElfW(Dyn)* entry = _DYNAMIC; entry->d_tag != DT_NULL; ++entry) {
    void* page = (void*)((uintptr_t)&entry->d_un / page_size * page_size);
    if (entry->d_tag == DT_INIT_ARRAYSZ && mprotect(page, page_size, PROT_READ | PROT_WRITE) == 0) {
      entry->d_un.d_val = 0;
    }
  }
}

// The library's DT_INIT.
__attribute__((visibility("hidden"))) void rules_pytorch_check(void) {
  find_refusal();
  if (!refusal[0]) return;
  skip_constructors();
  // torch.ops.load_library never calls the function below.
  if (PyGILState_Check && PyGILState_Check()) {
    PyErr_SetString(PyExc_ImportError, refusal);
  } else {
    fprintf(stderr, "%s\n", refusal);
  }
}

// Weak, so that one from a library in deps takes its place.
__attribute__((weak, visibility("default"))) PyObject* JOIN(PyInit_, MODULE_NAME)(void) {
  static PyModuleDef operators_only = {PyModuleDef_HEAD_INIT, .m_name = TEXT(MODULE_NAME)};
  if (refusal[0]) {
    PyErr_SetString(PyExc_ImportError, refusal);
    return NULL;
  }
  // A tensor cannot cross into Python before this.
  PyObject* torch = PyImport_ImportModule("torch");
  if (!torch) return NULL;
  Py_DecRef(torch);
  return OWN_INIT ? OWN_INIT() : PyModuleDef_Init(&operators_only);
}
