// Tells the runtime which Python this module was imported into; see Layout.
#include <Python.h>

#include <string>

#include "interpreter/host/payload/registry.h"

namespace {

// A line of a manifest, or nothing if `sys` has no such path.
std::string Line(const std::string& key, const char* attribute) {
  PyObject* path = PySys_GetObject(attribute);
  PyObject* bytes = path && PyUnicode_Check(path) ? PyUnicode_EncodeFSDefault(path) : nullptr;
  PyErr_Clear();
  const std::string line = bytes ? key + "=" + PyBytes_AS_STRING(bytes) + "\n" : "";
  Py_XDECREF(bytes);
  return line;
}

// Python holds the GIL while it loads a module.
__attribute__((constructor)) void DescribeHostPython() {
  std::string& manifest = torch_deploy::internal::Registry::Get().program_manifest;
  manifest += Line("host python", "executable") + Line("host prefix", "base_prefix");
  for (const char* name :
       {"prefix", "exec_prefix", "base_prefix", "base_exec_prefix", "_base_executable"}) {
    manifest += Line(std::string("host path=") + name, name);
  }
}

}  // namespace
