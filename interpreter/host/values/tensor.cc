#include "torch_deploy/tensor.h"

#include <cstring>
#include <string>

#include "interpreter/abi.h"
#include "interpreter/host/values/require.h"

namespace torch_deploy {
namespace {

using internal::Refuse;
using internal::Require;

std::string Name(DLDataType dtype) {
  static const char* const kCodes[] = {"int", "uint", "float", "handle", "bfloat", "complex"};
  if (dtype.code == kDLBool) return "bool";
  return (dtype.code < std::size(kCodes) ? kCodes[dtype.code] : "float") +
         std::to_string(dtype.bits);
}

Shape ContiguousStrides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim-- > 1;) strides[dim - 1] = strides[dim] * shape[dim];
  return strides;
}

template <class Managed>
std::function<void()> DeleterOf(Managed* managed) {
  return [managed] {
    if (managed->deleter) managed->deleter(managed);
  };
}

}  // namespace

struct Tensor::State {
  ~State() {
    if (deleter) deleter();
  }

  DLTensor view;
  Shape shape;
  Shape strides;
  int64_t numel = 1;
  uint32_t flags;
  std::function<void()> deleter;
};

Tensor::Tensor(const DLTensor& view, uint32_t flags, std::function<void()> deleter) {
  const auto state = std::make_shared<State>();
  state->deleter = std::move(deleter);
  state->flags = flags;
  state->shape.assign(view.shape, view.shape + view.ndim);
  int64_t extent = 1;
  for (int64_t size : state->shape) {
    Require(size >= 0 && !__builtin_mul_overflow(extent, size ? size : 1, &extent),
            "a tensor's shape has a negative or too large size");
    state->numel *= size;
  }
  Require(view.data || state->numel == 0, "a tensor that has elements has a null pointer");
  state->strides = view.strides ? Shape(view.strides, view.strides + view.ndim)
                                : ContiguousStrides(state->shape);
  for (int64_t stride : state->strides) {
    Require(stride >= 0 || flags & TD_TENSOR_NUMPY, "torch does not support negative strides");
  }
  state->view = view;
  state->view.data = static_cast<char*>(view.data) + view.byte_offset;
  state->view.byte_offset = 0;
  state->view.shape = state->shape.data();
  state->view.strides = state->strides.data();
  state_ = state;
}

Tensor Tensor::from_blob(void* data, Shape shape, DLDataType dtype, DLDevice device,
                         std::function<void()> deleter, Shape strides) {
  Require(strides.empty() || strides.size() == shape.size(),
          "a tensor needs as many strides as dimensions");
  const DLTensor view{data,  device,       static_cast<int32_t>(shape.size()),
                      dtype, shape.data(), strides.empty() ? nullptr : strides.data(),
                      0};
  return Tensor(view, 0, std::move(deleter));
}

Tensor Tensor::from_dlpack(DLManagedTensor* managed) {
  Require(managed, "from_dlpack got a null pointer");
  return Tensor(managed->dl_tensor, 0, DeleterOf(managed));
}

Tensor Tensor::from_dlpack(DLManagedTensorVersioned* managed) {
  Require(managed && managed->version.major == 1, "from_dlpack needs a tensor of DLPack 1");
  const bool is_read_only = managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY;
  return Tensor(managed->dl_tensor, is_read_only ? TD_TENSOR_READ_ONLY : 0, DeleterOf(managed));
}

DLManagedTensor* Tensor::to_dlpack() const {
  return new DLManagedTensor{dl_tensor(), new Tensor(*this), [](DLManagedTensor* self) {
                               delete static_cast<Tensor*>(self->manager_ctx);
                               delete self;
                             }};
}

const DLTensor& Tensor::dl_tensor() const { return state_->view; }
const Shape& Tensor::shape() const { return state_->shape; }
const Shape& Tensor::strides() const { return state_->strides; }
int64_t Tensor::numel() const { return state_->numel; }
uint32_t Tensor::flags() const { return state_->flags; }
bool Tensor::has_deleter() const { return state_->deleter != nullptr; }
bool Tensor::is_read_only() const { return flags() & TD_TENSOR_READ_ONLY; }

bool Tensor::is_contiguous() const {
  const Shape expected = ContiguousStrides(shape());
  for (size_t dim = 0; dim < expected.size() && numel() > 0; ++dim) {
    if (shape()[dim] != 1 && strides()[dim] != expected[dim]) return false;
  }
  return true;
}

void Tensor::check_dtype(DLDataType wanted) const {
  if (std::memcmp(&wanted, &dl_tensor().dtype, sizeof wanted) == 0) return;
  Refuse("the tensor holds " + Name(dtype()) + ", not " + Name(wanted));
}

void Tensor::check_numel(size_t available) const {
  if (static_cast<size_t>(numel()) == available) return;
  Refuse("the shape has " + std::to_string(numel()) + " elements, but the vector has " +
         std::to_string(available));
}

void Tensor::copy_to(void* destination) const {
  Require(device().device_type == kDLCPU || device().device_type == kDLCUDAHost,
          "the tensor is on a GPU. Return tensor.cpu() from Python, or copy from data().");
  if (numel() == 0) return;
  const int64_t size = dtype().bits / 8;
  if (is_contiguous()) {
    std::memcpy(destination, data(), numel() * size);
    return;
  }
  for (int64_t element = 0; element < numel(); ++element) {
    int64_t offset = 0, rest = element;
    for (size_t dim = shape().size(); dim-- > 0; rest /= shape()[dim]) {
      offset += rest % shape()[dim] * strides()[dim];
    }
    std::memcpy(static_cast<char*>(destination) + element * size,
                static_cast<char*>(data()) + offset * size, size);
  }
}

}  // namespace torch_deploy
