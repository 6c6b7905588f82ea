// The part of the policy by which interpreters join and leave.
#include <algorithm>

#include "interpreter/host/policy/deadlocks.h"
#include "interpreter/host/policy/policy.h"

namespace torch_deploy::internal {
namespace {

Error Departure(int index, const std::string& how) {
  return Error(Error::Kind::kInterpreterLost, "Interpreter " + std::to_string(index) +
                                                  " has left the pool " + how +
                                                  ", and its handles are no longer valid.");
}

}  // namespace

Error LeftInResize(int index) { return Departure(index, "in a resize"); }

Members Policy::Present() const {
  Members members = retired_;
  for (const Seat& seat : seats_) {
    if (seat.member) members.push_back(seat.member);
  }
  return members;
}

bool Policy::IsSeated(const Member& member) const {
  return member.index < static_cast<int>(seats_.size()) &&
         seats_[member.index].member.get() == &member;
}

bool Policy::HasWork(const Member& member) const {
  return !member.running.empty() || member.IsClaimed() || !member.suspended.empty() ||
         queue_.HasTasksFor({&member, member.index});
}

std::vector<int> Policy::OpenSeats(int size) {
  if (const std::optional<Error> error = WhyClosed()) throw *error;
  std::vector<int> opened;
  for (int index = 0; index < size; ++index) {
    if (index >= size_ || std::exchange(seats_[index].loss, std::nullopt)) opened.push_back(index);
  }
  size_ = std::max(size_, size);
  seats_.resize(size_);
  return opened;
}

bool Policy::Admit(const std::shared_ptr<Member>& member, Time now) {
  if (member->departure) throw *member->departure;
  const size_t index = member->index;
  const bool waits = index < seats_.size() && !seats_[index].member;
  if ((is_closed_ && is_idle()) || !waits || member->generation != generation_) return false;
  member->is_on_trial = true;
  seats_[index] = {member, {}};
  StartWhatCanRun(now);
  return true;
}

bool Policy::Confirm(Member& member, bool had_peers, Time now) {
  const auto has_peer = [](const Seat& seat) { return seat.member && !seat.member->is_on_trial; };
  if (!had_peers && std::any_of(seats_.begin(), seats_.end(), has_peer)) return false;
  member.is_on_trial = false;
  StartWhatCanRun(now);
  return true;
}

void Policy::Lose(int index, int generation, const std::string& reason, const Member* newcomer,
                  Time now) {
  if (index >= static_cast<int>(seats_.size()) || generation != generation_) return;
  Seat& seat = seats_[index];
  if (seat.member && seat.member.get() != newcomer) return;
  seat.loss.emplace(Error::Kind::kInterpreterLost,
                    "The pool has no interpreter " + std::to_string(index) + ": " + reason);
  if (const std::shared_ptr<Member> member = std::move(seat.member)) member->departure = seat.loss;
  AbortUnreachable(now);
  StartWhatCanRun(now);
}

void Policy::Reseat(const Members& members, Time now) {
  if (const std::optional<Error> error = WhyClosed()) throw *error;
  for (const auto& member : members) {
    if (member->departure) throw *member->departure;
  }
  for (const auto& member : members) {
    if (const auto old = std::exchange(seats_[member->index], {member, {}}).member) {
      retired_.emplace_back(old)->retirement = Departure(old->index, "in a restart");
    }
  }
  generation_ = members[0]->generation;
  StartWhatCanRun(now);
}

void Policy::RetireIfWornOut(const std::shared_ptr<Member>& member) {
  if (member->calls < settings_.max_tasks_per_child.value_or(UINT64_MAX)) return;
  if (!IsSeated(*member) || member->index >= size_) return;
  if (!member->running.empty() || member->lease || (is_closed_ && queue_.empty())) return;
  Vacate(member);
  member->retirement = Departure(member->index, "after max_tasks_per_child calls");
  if (HasWork(*member)) {
    retired_.push_back(member);
    actions_.push_back({Action::Kind::kRefill, member});
  } else {
    member->departure = member->retirement;
    actions_.push_back({Action::Kind::kDismiss, member, nullptr, nullptr, /*refills=*/true});
  }
}

void Policy::DismissIdleRetired() {
  for (auto at = retired_.begin(); at != retired_.end();) {
    if (HasWork(**at)) {
      ++at;
      continue;
    }
    (*at)->departure = (*at)->retirement;
    actions_.push_back({Action::Kind::kDismiss, *at});
    at = retired_.erase(at);
  }
}

void Policy::Narrow(int size, Time now) {
  size_ = size;
  StartWhatCanRun(now);
}

std::optional<Members> Policy::TryCloseSeats(Time since, Time now) {
  if (const std::optional<Error> error = WhyClosed()) throw *error;
  const auto has_work = [&](const Seat& seat) {
    const Member* member = seat.member.get();
    if (!member) return false;
    CheckCanLeave(*member, since, now);
    return HasWork(*member) || queue_.HasTasksFor({nullptr, member->index});
  };
  if (std::any_of(seats_.begin() + size_, seats_.end(), has_work)) return std::nullopt;
  Members leaving;
  for (; static_cast<int>(seats_.size()) > size_; seats_.pop_back()) {
    if (const auto& member = seats_.back().member) {
      leaving.emplace_back(member)->departure = LeftInResize(member->index);
    }
  }
  AbortUnreachable(now);
  return leaving;
}

std::optional<Error> Policy::WhyUnreachable(const TaskState& task) const {
  const auto [pinned, only] = PinOf(task);
  if (pinned) return pinned->departure;
  if (only >= static_cast<int>(seats_.size())) return LeftInResize(only);
  if (only != kAnyInterpreter) return seats_[only].loss;
  const Error* loss = nullptr;
  for (int index = 0; index < static_cast<int>(seats_.size()); ++index) {
    if (!Includes(task.needs.places, index)) continue;
    if (!seats_[index].loss) return std::nullopt;
    loss = &*seats_[index].loss;
  }
  return loss ? *loss : LeftInResize(task.needs.places[0]);
}

void Policy::AbortUnreachable(Time now) {
  for (const auto& task : queue_.All()) {
    if (auto error = WhyUnreachable(*task)) Abort(*task, std::move(*error), now);
  }
}

void Policy::Vacate(const std::shared_ptr<Member>& member) {
  if (IsSeated(*member)) seats_[member->index].member = nullptr;
  retired_.erase(std::remove(retired_.begin(), retired_.end(), member), retired_.end());
}

void Policy::SetAside(const std::shared_ptr<Member>& member, const std::string& what_happened,
                      Time now) {
  if (member->departure) return;
  member->departure.emplace(Error::Kind::kInterpreterLost,
                            "Interpreter " + std::to_string(member->index) + " " + what_happened);
  const bool was_seated = IsSeated(*member);
  if (!was_seated && !member->retirement) return;  // It is joining, and that now fails.
  member->has_left = true;
  Vacate(member);
  AbortBegun(*member, *member->departure, now);
  while (!member->cleanups.empty()) EndCleanup(*member, member->cleanups.begin()->first, now);
  member->lease = nullptr;
  member->exclusive_permits.clear();
  member->shared_permits.clear();
  AbortUnreachable(now);
  actions_.push_back({Action::Kind::kSetAside, member, nullptr, nullptr, was_seated});
  StartWhatCanRun(now);
}

void Policy::AbortBegun(Member& member, const Error& error, Time now) {
  while (!member.suspended.empty()) Abort(*member.suspended.begin()->second, error, now);
  for (const auto& task : member.running) {
    if (task->phase != TaskState::Phase::kEnded) Abort(*task, error, now);
  }
}

void Policy::Break(const Error& error, Time now) {
  breakage_ = error;
  for (const auto& member : Present()) AbortBegun(*member, error, now);
  for (const auto& task : queue_.All()) Abort(*task, error, now);
}

}  // namespace torch_deploy::internal
