#include <stdexcept>
#include <vector>

extern "C" int element(int index) {
  const std::vector<int> values{1, 2, 3};
  try {
    if (index < 0) throw std::out_of_range("negative");
    return values.data()[index];
  } catch (const std::out_of_range&) {
    return -1;
  }
}
