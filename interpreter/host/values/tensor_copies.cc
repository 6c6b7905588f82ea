#include "interpreter/host/values/tensor_copies.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "interpreter/abi.h"
#include "interpreter/host/values/access.h"
#include "interpreter/host/values/require.h"

namespace torch_deploy::internal {
namespace {

// The bytes from a tensor's lowest element to the end of its highest.
struct Span {
  explicit Span(const Tensor& tensor) {
    const DLTensor& view = tensor.dl_tensor();
    const int64_t element = view.dtype.bits / 8;
    int64_t last = 0;
    for (int dim = 0; dim < view.ndim && tensor.numel(); ++dim) {
      const int64_t reach = (view.shape[dim] - 1) * view.strides[dim] * element;
      (reach < 0 ? offset : last) += reach;
    }
    start = static_cast<char*>(view.data) + offset;
    size = tensor.numel() ? last - offset + element : 0;
  }

  // From the first element, which with negative strides is not the lowest.
  int64_t offset = 0;
  char* start;
  size_t size;
};

// Writes only elements that differ: the memory may be read-only, and what lies between the elements
// is not the tensor's.
void WriteBack(const DLTensor& view, const char* from, char* to, int dim = 0) {
  const int64_t element = view.dtype.bits / 8;
  if (dim == view.ndim) {
    if (std::memcmp(to, from, element) != 0) std::memcpy(to, from, element);
    return;
  }
  for (int64_t at = 0; at < view.shape[dim]; ++at) {
    const int64_t offset = at * view.strides[dim] * element;
    WriteBack(view, from + offset, to + offset, dim + 1);
  }
}

bool IsUnowned(const Tensor& tensor) { return !Access::HasDeleter(tensor) && tensor.numel(); }

bool Overlap(const Span& a, const Span& b) {
  return a.start < b.start + b.size && b.start < a.start + a.size;
}

}  // namespace

bool IsOnCpu(const Tensor& tensor) {
  const DLDeviceType type = tensor.device().device_type;
  return type == kDLCPU || type == kDLCUDAHost || type == kDLROCMHost;
}

Tensor CopyOnCpu(const Tensor& tensor, uint32_t flags) {
  const Span span(tensor);
  const auto bytes = std::make_shared<std::vector<char>>(span.start, span.start + span.size);
  DLTensor view = tensor.dl_tensor();
  view.data = bytes->data() - span.offset;
  view.device = kCpu;
  return Access::Make<Tensor>(view, flags | (Access::Flags(tensor) & TD_TENSOR_NUMPY), [bytes] {});
}

bool HasUnowned(const Message& arguments) {
  return std::any_of(arguments.tensors.begin(), arguments.tensors.end(), IsUnowned);
}

std::function<void()> CopyUnowned(Message& arguments) {
  for (const Tensor& tensor : arguments.tensors) {
    if (!IsUnowned(tensor)) continue;
    Require(
        IsOnCpu(tensor),
        "A call may still use its arguments after its deadline. Give Tensor::from_blob a deleter"
        " for memory on a GPU, and keep the memory until that runs.");
    for (const Tensor& other : arguments.tensors) {
      if (&other != &tensor && Overlap(Span(tensor), Span(other))) return nullptr;
    }
  }
  std::vector<std::pair<Tensor, Tensor>> originals_and_copies;
  for (Tensor& tensor : arguments.tensors) {
    if (!IsUnowned(tensor)) continue;
    tensor = originals_and_copies.emplace_back(tensor, CopyOnCpu(tensor, 0)).second;
  }
  if (originals_and_copies.empty()) return nullptr;
  return [originals_and_copies] {
    for (const auto& [original, copy] : originals_and_copies) {
      const Span ours(original), theirs(copy);
      if (std::memcmp(ours.start, theirs.start, ours.size) == 0) continue;
      WriteBack(original.dl_tensor(), static_cast<char*>(copy.data()),
                static_cast<char*>(original.data()));
    }
  };
}

}  // namespace torch_deploy::internal
