#include <pybind11/pybind11.h>

#ifdef WITH_CUDA
#include <cublas_v2.h>
#include <curand.h>
#include <cusparse.h>

const char* device_text();
int scale_on_gpu(int value);
#endif

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
#ifdef WITH_CUDA
  module.def("device_text", &device_text);
  module.def("scale_on_gpu", &scale_on_gpu);
  module.def("library_versions", [] {
    int blas = 0, rand = 0, sparse = 0;
    cublasGetProperty(MAJOR_VERSION, &blas);
    curandGetProperty(MAJOR_VERSION, &rand);
    cusparseGetProperty(MAJOR_VERSION, &sparse);
    return pybind11::make_tuple(blas, rand, sparse);
  });
  module.attr("header_versions") =
      pybind11::make_tuple(CUBLAS_VER_MAJOR, CURAND_VER_MAJOR, CUSPARSE_VER_MAJOR);
#endif
}
