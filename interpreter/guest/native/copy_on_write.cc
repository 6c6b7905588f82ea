#include "interpreter/guest/native/copy_on_write.h"

#include <cstddef>
#include <cstdint>

namespace torch_deploy::guest {

// These two are laid out as c10's. They have external linkage, or the compiler would conclude that
// every Allocator is one of ours.
struct DataPtr {
  ~DataPtr() {}  // So it is returned through a hidden argument.
  void* words[4];
};

struct Allocator {
  virtual ~Allocator() = default;
  virtual DataPtr allocate(size_t size) = 0;
  virtual bool is_simple_data_ptr(const DataPtr& pointer) const = 0;
  virtual void* raw_deleter() const = 0;
  virtual void copy_data(void* to, const void* from, size_t size) const = 0;
};

namespace {

// torch copies on the default stream and does not wait. A write on a stream that is not ordered
// with that one could run first, and the copy would then undo it.
struct Ordering final : Allocator {
  DataPtr allocate(size_t size) override { return stock->allocate(size); }
  bool is_simple_data_ptr(const DataPtr& pointer) const override {
    return stock->is_simple_data_ptr(pointer);
  }
  void* raw_deleter() const override { return stock->raw_deleter(); }

  void copy_data(void* to, const void* from, size_t size) const override {
    void* stream = nullptr;
    int capture = 0;
    current_stream(/*the current GPU*/ -1, &stream);
    is_capturing(stream, &capture);
    if (!capture) wait(stream);  // Its kernels may still use the memory that it has just freed.
    stock->copy_data(to, from, size);
    wait(nullptr);
  }

  Allocator* stock;
  int (*current_stream)(int32_t gpu, void** stream);
  int (*is_capturing)(void* stream, int* status);
  int (*wait)(void* stream);
};

}  // namespace

PyObject* OrderingAllocator(PyObject*, PyObject* arguments) {
  static_assert(sizeof(void*) == sizeof(unsigned long));
  auto* allocator = new Ordering;
  if (PyArg_ParseTuple(arguments, "kkkk", &allocator->stock, &allocator->current_stream,
                       &allocator->is_capturing, &allocator->wait)) {
    return PyLong_FromVoidPtr(allocator);
  }
  delete allocator;
  return nullptr;
}

}  // namespace torch_deploy::guest
