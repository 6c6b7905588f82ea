// A C++ host for the table's programs: cpp_host LIBPYTHON PYTHON ARGUMENTS...
// A program also acts as the host, so it runs in a plain Python inside this process. That reaches
// the C++ API through the functions below; see cpp_executor.py.
#include <dlfcn.h>

#include <iostream>
#include <string>

#include "torch_deploy/torch_deploy.h"

namespace td = torch_deploy;

using Reply = void (*)(bool has_failed, const char* data, size_t size);

extern "C" {

td::Pool* open_pool() { return new td::Pool; }

void call_in_pool(const td::Pool* pool, const char* function, const char* data, size_t size,
                  Reply reply) try {
  const td::Value result = pool->lookup(function)(td::Bytes{std::string(data, size)});
  reply(false, result.as_bytes().data(), result.as_bytes().size());
} catch (const td::Error& error) {
  const std::string message = error.what();
  reply(true, message.data(), message.size());
}

void close_pool(td::Pool* pool) {
  pool->close();
  delete pool;
}

}  // extern "C"

int main(int argc, char** argv) {
  void* const python = dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL);
  if (!python) {
    std::cerr << dlerror() << "\n";
    return 1;
  }
  return reinterpret_cast<int (*)(int, char**)>(dlsym(python, "Py_BytesMain"))(argc - 2, argv + 2);
}
