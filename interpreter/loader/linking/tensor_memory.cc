#include "interpreter/loader/linking/tensor_memory.h"

#include <new>

#include "interpreter/loader/elf/processor.h"
#include "interpreter/loader/ending/allocation.h"

namespace torch_deploy::loader {
namespace {

constexpr std::string_view kAllocate = "_ZN3c109alloc_cpuEm";
constexpr std::string_view kFree = "_ZN3c108free_cpuEPv";
constexpr size_t kTensorAlignment = 64;

int (*own_posix_memalign)(Caller, void** block, size_t alignment, size_t size);

void* Allocate(Caller caller, size_t size) {
  void* block = nullptr;
  if (size > 0 && own_posix_memalign(caller, &block, kTensorAlignment, size) != 0) {
    throw std::bad_alloc();
  }
  return block;
}

}  // namespace

bool IsTensorMemoryFunction(std::string_view name) {
  return kTorchHasOwnAllocator && (name == kAllocate || name == kFree);
}

void ReplaceTensorMemory(Replacements& replacements) {
  if (!kTorchHasOwnAllocator) return;
  own_posix_memalign =
      reinterpret_cast<decltype(own_posix_memalign)>(replacements.at("posix_memalign"));
  replacements[kAllocate] = AddressOf(Allocate);
  replacements[kFree] = PrivateDeallocation().at("free");
}

}  // namespace torch_deploy::loader
