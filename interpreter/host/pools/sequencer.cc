#include "interpreter/host/pools/sequencer.h"

#include <algorithm>
#include <vector>

namespace torch_deploy::internal {
namespace {

using Kind = Broadcast::Kind;

bool MayOverlap(const Broadcast& one, const Broadcast& other) {
  if (one.kind != Kind::kFactory) return other.kind == Kind::kFactory && MayOverlap(other, one);
  if (other.kind != Kind::kUpdate) return other.kind != Kind::kRestart;
  return std::none_of(other.objects.begin(), other.objects.end(),
                      [&](uint64_t object) { return one.objects.count(object); });
}

}  // namespace

std::shared_ptr<void> Sequencer::Begin(Broadcast broadcast,
                                       std::optional<Clock::time_point> deadline) {
  std::vector<std::shared_ptr<Latch>> earlier;
  std::unique_lock lock(mutex_);
  for (const Ticket& ticket : tickets_) {
    if (!MayOverlap(ticket.broadcast, broadcast)) earlier.push_back(ticket.ended);
  }
  const auto own =
      tickets_.insert(tickets_.end(), {std::move(broadcast), std::make_shared<Latch>()});
  lock.unlock();
  const std::shared_ptr<void> ticket(nullptr, [this, own](void*) {
    const std::lock_guard lock(mutex_);
    RunAll(own->ended->Set());
    tickets_.erase(own);
  });

  const Clock::time_point limit = deadline.value_or(Clock::time_point::max());
  for (const std::shared_ptr<Latch>& ended : earlier) {
    while (!ended->WaitUntil(std::min(limit, Clock::now() + kCheckInterval))) {
      if (Clock::now() >= limit) {
        throw Error(Error::Kind::kDeadlineExceeded,
                    "The deadline passed while the call waited for an earlier call_all or update.");
      }
      scheduler_.NoteBroadcastWaiter();
    }
  }
  return ticket;
}

}  // namespace torch_deploy::internal
