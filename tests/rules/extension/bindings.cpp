#include <pybind11/pybind11.h>

extern "C" int from_c();
extern "C" int from_shared_library();

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("from_c", &from_c);
  module.def("from_shared_library", &from_shared_library);
  module.attr("standard") = __cplusplus;
  module.attr("text") = TEXT;
#ifdef __OPTIMIZE__
  module.attr("optimised") = true;
#endif
}
