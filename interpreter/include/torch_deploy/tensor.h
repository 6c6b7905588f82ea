#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

namespace torch_deploy {

namespace internal {
struct Access;
}

// Sizes or strides, one for each dimension.
using Shape = std::vector<int64_t>;

// These name the CPU, and the types that C++ lacks.
inline constexpr DLDevice kCpu{kDLCPU, 0};
inline constexpr DLDataType kFloat16{kDLFloat, 16, 1};
inline constexpr DLDataType kBFloat16{kDLBfloat, 16, 1};

// The element type for a C++ number or bool.
template <class T>
constexpr DLDataType dtype_of() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "name a DLDataType instead");
  constexpr uint8_t code = std::is_same_v<std::remove_cv_t<T>, bool> ? kDLBool
                           : std::is_floating_point_v<T>             ? kDLFloat
                           : std::is_signed_v<T>                     ? kDLInt
                                                                     : kDLUInt;
  return {code, 8 * sizeof(T), 1};
}

// A reference to a tensor's memory. Copies of a Tensor share that memory, and so does Python when
// you pass it as an argument. You may drop it on any thread, even after its pool has closed. It
// reaches Python as a torch.Tensor, or as a numpy array if it came from one.
class Tensor {
 public:
  // Borrows `data`. `deleter` runs when neither side uses it any more. Without one, `data` must
  // outlive the call, and Python must not keep the tensor. A call with a deadline then gets a
  // copy, or is waited for until it has stopped.
  // `strides` count elements; empty means contiguous.
  static Tensor from_blob(void* data, Shape shape, DLDataType dtype, DLDevice device = kCpu,
                          std::function<void()> deleter = {}, Shape strides = {});
  template <class T>
  static Tensor from_blob(T* data, Shape shape, std::function<void()> deleter = {}) {
    return from_blob(data, std::move(shape), dtype_of<T>(), kCpu, std::move(deleter));
  }
  // Takes over the vector.
  template <class T>
  static Tensor from_vector(std::vector<T> values, Shape shape) {
    auto owner = std::make_shared<std::vector<T>>(std::move(values));
    Tensor tensor = from_blob(owner->data(), std::move(shape), [owner] {});
    tensor.check_numel(owner->size());
    return tensor;
  }
  template <class T>
  static Tensor from_vector(std::vector<T> values) {
    const auto size = static_cast<int64_t>(values.size());
    return from_vector(std::move(values), {size});
  }
  // These take over `managed`, as from at::toDLPack.
  static Tensor from_dlpack(DLManagedTensor* managed);
  static Tensor from_dlpack(DLManagedTensorVersioned* managed);

  // Returns a new reference to the memory, as at::fromDLPack takes it. Its deleter releases it.
  DLManagedTensor* to_dlpack() const;
  // DLPack's description of it.
  const DLTensor& dl_tensor() const;

  // These are as in torch.
  const Shape& shape() const;
  const Shape& strides() const;
  DLDataType dtype() const { return dl_tensor().dtype; }
  DLDevice device() const { return dl_tensor().device; }
  int64_t numel() const;
  bool is_contiguous() const;
  // Set for a numpy array that is not writeable.
  bool is_read_only() const;

  // The first element, on the tensor's device.
  void* data() const { return dl_tensor().data; }
  // The first element, as a T. Throws unless T is the element type.
  template <class T>
  T* data() const {
    check_dtype(dtype_of<T>());
    return static_cast<T*>(data());
  }
  // A copy in row-major order, whatever the strides. Throws unless the tensor is on the CPU.
  template <class T>
  std::vector<T> to_vector() const {
    check_dtype(dtype_of<T>());
    std::vector<std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>> values(numel());
    copy_to(values.data());
    if constexpr (std::is_same_v<T, bool>) {
      return {values.begin(), values.end()};
    } else {
      return values;
    }
  }

 private:
  friend struct internal::Access;
  struct State;

  // `flags` are those of abi.h.
  Tensor(const DLTensor& view, uint32_t flags, std::function<void()> deleter);
  uint32_t flags() const;
  bool has_deleter() const;
  void check_dtype(DLDataType wanted) const;
  void check_numel(size_t available) const;
  void copy_to(void* destination) const;

  std::shared_ptr<const State> state_;
};

}  // namespace torch_deploy
