#include "interpreter/host/interpreters/loans.h"

#include <algorithm>
#include <utility>

#include "interpreter/host/values/access.h"

namespace torch_deploy::internal {
namespace {

loader::Range RangeOf(const DLTensor& view) {
  const int64_t item_size = (view.dtype.bits * view.dtype.lanes + 7) / 8;
  const uintptr_t first = reinterpret_cast<uintptr_t>(view.data) + view.byte_offset;
  loader::Range range{first, first + item_size};
  int64_t dense_stride = 1;
  for (int dim = view.ndim; dim-- > 0; dense_stride *= view.shape[dim]) {
    if (view.shape[dim] == 0) return {};
    const int64_t stride = view.strides ? view.strides[dim] : dense_stride;
    (stride < 0 ? range.start : range.end) += (view.shape[dim] - 1) * stride * item_size;
  }
  return range;
}

}  // namespace

TdTensor Loans::LendToGuest(const Tensor& tensor) {
  const std::lock_guard lock(mutex_);
  const auto place = borrowed_.insert(borrowed_.end(), {tensor});
  place->place = place;
  return {&place->tensor.dl_tensor(), Access::Flags(tensor), &*place};
}

void Loans::Return(void* owner) {
  auto& borrowed = *static_cast<Borrowed*>(owner);
  std::unique_lock lock(mutex_);
  returned_.push_back(std::move(borrowed.tensor));
  borrowed_.erase(borrowed.place);
  if (returned_.size() > 1) return;
  lock.unlock();
  on_returned();
}

std::vector<Tensor> Loans::TakeReturned() {
  const std::lock_guard lock(mutex_);
  return std::exchange(returned_, {});
}

Tensor Loans::BorrowFromGuest(const TdTensor& tensor) {
  std::unique_lock lock(mutex_);
  const auto place = lent_.insert(lent_.end(), {RangeOf(*tensor.view)});
  lock.unlock();
  return Access::Make<Tensor>(*tensor.view, tensor.flags, [this, place, owner = tensor.owner] {
    std::list<Lent> dropped;
    std::unique_lock lock(mutex_);
    dropped.splice(dropped.end(), lent_, place);
    if (is_settled_) return;
    unused_.push_back(owner);
    if (unused_.size() > 1) return;
    lock.unlock();
    on_unused();
  });
}

std::vector<void*> Loans::TakeUnused() {
  const std::lock_guard lock(mutex_);
  return std::exchange(unused_, {});
}

std::vector<loader::Range> Loans::RangesInUse() {
  std::vector<loader::Range> ranges;
  const std::lock_guard lock(mutex_);
  for (const Lent& lent : lent_) ranges.push_back(lent.range);
  return ranges;
}

void Loans::Settle(std::vector<loader::Remnant> remnants) {
  const std::lock_guard lock(mutex_);  // A parameter outlives it, so no deleter runs under it.
  for (Borrowed& borrowed : borrowed_) {
    const loader::Range range = RangeOf(borrowed.tensor.dl_tensor());
    remnants.push_back({range, std::make_shared<Tensor>(std::move(borrowed.tensor))});
  }
  borrowed_.clear();
  unused_ = std::vector<void*>();
  is_settled_ = true;
  std::stable_sort(remnants.begin(), remnants.end(),
                   [](const auto& a, const auto& b) { return a.range.start < b.range.start; });
  // The furthest end among the remnants up to each.
  std::vector<uintptr_t> reach;
  for (const auto& each : remnants) {
    reach.push_back(std::max(each.range.end, reach.empty() ? 0 : reach.back()));
  }
  for (Lent& lent : lent_) {
    size_t at = std::upper_bound(reach.begin(), reach.end(), lent.range.start) - reach.begin();
    for (; at < remnants.size() && remnants[at].range.start < lent.range.end; ++at) {
      if (remnants[at].range.Overlaps(lent.range)) lent.remnants.push_back(remnants[at].owner);
    }
  }
}

}  // namespace torch_deploy::internal
