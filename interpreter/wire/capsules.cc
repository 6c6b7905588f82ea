#include "interpreter/wire/capsules.h"

#include <type_traits>

namespace torch_deploy::wire {
namespace {

template <class Managed>
constexpr const char* kCapsuleName =
    std::is_same_v<Managed, DLManagedTensor> ? "dltensor" : "dltensor_versioned";

template <class Managed>
struct Borrowed {
  Managed managed;
  ReleaseTensor release;
  void* context;
  void* owner;
};

template <class Managed>
PyObject* MakeCapsule(Borrowed<Managed>* borrowed) {
  borrowed->managed.manager_ctx = borrowed;
  borrowed->managed.deleter = [](Managed* managed) {
    auto* self = static_cast<Borrowed<Managed>*>(managed->manager_ctx);
    self->release(self->context, self->owner);
    delete self;
  };
  PyObject* capsule = PyCapsule_New(&borrowed->managed, kCapsuleName<Managed>, [](PyObject* self) {
    // A consumer renames the capsule, and takes over.
    if (!PyCapsule_IsValid(self, kCapsuleName<Managed>)) return;
    auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(self, kCapsuleName<Managed>));
    managed->deleter(managed);
  });
  if (!capsule) borrowed->managed.deleter(&borrowed->managed);
  return capsule;
}

}  // namespace

PyObject* CapsuleFromTensor(const TdTensor& tensor, ReleaseTensor release, void* context) {
  if (!(tensor.flags & TD_TENSOR_NUMPY)) {
    return MakeCapsule(new Borrowed<DLManagedTensor>{
        {*tensor.view, nullptr, nullptr}, release, context, tensor.owner});
  }
  // Only the versioned form can tell numpy that it may write.
  const uint64_t flags = tensor.flags & TD_TENSOR_READ_ONLY ? DLPACK_FLAG_BITMASK_READ_ONLY : 0;
  return MakeCapsule(new Borrowed<DLManagedTensorVersioned>{
      {{1, 0}, nullptr, nullptr, flags, *tensor.view}, release, context, tensor.owner});
}

bool TensorFromCapsule(PyObject* capsule, uint32_t flags, TdTensor& tensor) {
  if (PyCapsule_IsValid(capsule, kCapsuleName<DLManagedTensorVersioned>)) {
    const auto* managed = static_cast<DLManagedTensorVersioned*>(
        PyCapsule_GetPointer(capsule, kCapsuleName<DLManagedTensorVersioned>));
    if (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) flags |= TD_TENSOR_READ_ONLY;
    tensor = {&managed->dl_tensor, flags, capsule};
    return true;
  }
  const auto* managed =
      static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, kCapsuleName<DLManagedTensor>));
  if (managed) tensor = {&managed->dl_tensor, flags, capsule};
  return managed != nullptr;
}

}  // namespace torch_deploy::wire
