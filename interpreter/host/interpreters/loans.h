#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "interpreter/abi.h"
#include "interpreter/loader/ending/remnant.h"
#include "torch_deploy/tensor.h"

namespace torch_deploy::internal {

// The tensors that one guest has borrowed, and those that it has lent. When it ends, the first go
// back, and the others keep the memory that they lie in. Use it on any thread, and never destroy
// it.
class Loans {
 public:
  // Called when TakeReturned() has something new.
  std::function<void()> on_returned;
  // Likewise for TakeUnused().
  std::function<void()> on_unused;

  // The guest holds `tensor` until it gives the result's owner to Return().
  TdTensor LendToGuest(const Tensor& tensor);
  void Return(void* owner);
  // Dropping these may run anybody's deleter, which under the guest's GIL could deadlock.
  std::vector<Tensor> TakeReturned();

  Tensor BorrowFromGuest(const TdTensor& tensor);
  // The owners of those that nobody uses any more, for the guest to release.
  std::vector<void*> TakeUnused();

  // Where the guest's tensors lie that others still use.
  std::vector<loader::Range> RangesInUse();
  // Once the guest has ended. Each tensor in use keeps those of `remnants`, and of the guest's
  // borrowed tensors, that it overlaps. The others are dropped.
  void Settle(std::vector<loader::Remnant> remnants);

 private:
  struct Borrowed {
    Tensor tensor;
    std::list<Borrowed>::iterator place = {};
  };
  struct Lent {
    loader::Range range;
    std::vector<std::shared_ptr<void>> remnants = {};
  };

  std::mutex mutex_;
  std::list<Borrowed> borrowed_;
  std::vector<Tensor> returned_;
  std::list<Lent> lent_;
  std::vector<void*> unused_;
  bool is_settled_ = false;
};

}  // namespace torch_deploy::internal
