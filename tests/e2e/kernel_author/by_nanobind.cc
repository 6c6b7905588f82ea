#include <nanobind/nanobind.h>

NB_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def(
      "scale", [](int count, double factor) { return count * factor; }, nanobind::arg("count"),
      nanobind::arg("factor"), "Multiplies.");
}
