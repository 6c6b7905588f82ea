// The part of the scheduler that interpreters join and leave.
#include <algorithm>
#include <thread>

#include "interpreter/host/interpreters/process.h"
#include "interpreter/host/scheduling/pool_core.h"
#include "interpreter/host/scheduling/scheduler.h"

namespace torch_deploy::internal {
namespace {

Error Departure(const Member& member, const std::string& how) {
  return Error(Error::Kind::kInterpreterLost, "Interpreter " + std::to_string(member.index) + " " +
                                                  how + ", and its handles with it.");
}

}  // namespace

std::vector<Seat> Scheduler::Seats() {
  const std::lock_guard lock(mutex_);
  return seats_;
}

Members Scheduler::SeatedMembers() {
  Members members;
  for (const Seat& seat : Seats()) {
    if (seat.member) members.push_back(seat.member);
  }
  return members;
}

Members Scheduler::Peers() {
  Members members;
  const std::lock_guard lock(mutex_);
  for (const auto& [member, loss] : seats_) {
    if (member && !member->is_on_trial) members.push_back(member);
  }
  return members;
}

Members Scheduler::AllMembers() {
  const std::lock_guard lock(mutex_);
  return Present();
}

Members Scheduler::Present() const {
  Members members = retired_;
  for (const Seat& seat : seats_) {
    if (seat.member) members.push_back(seat.member);
  }
  return members;
}

bool Scheduler::IsSeated(const Member& member) const {
  return member.index < static_cast<int>(seats_.size()) &&
         seats_[member.index].member.get() == &member;
}

bool Scheduler::HasWork(const Member& member) const {
  return !member.running.empty() || member.IsHeld() || !member.suspended.empty() ||
         queue_.HasTasksFor({&member, member.index});
}

std::vector<int> Scheduler::OpenSeats(int size) {
  const std::lock_guard lock(mutex_);
  CheckOpen();
  std::vector<int> opened;
  for (int index = 0; index < size; ++index) {
    if (index >= size_ || std::exchange(seats_[index].loss, std::nullopt)) opened.push_back(index);
  }
  size_ = std::max<int>(size_, size);
  seats_.resize(size_);
  stats_.busy_seconds.resize(size_);
  return opened;
}

bool Scheduler::Admit(const std::shared_ptr<Member>& member) {
  const std::lock_guard lock(mutex_);
  if (member->departure) throw *member->departure;
  const size_t index = member->index;
  const bool waits = index < seats_.size() && !seats_[index].member;
  if (is_drained_ || !waits || member->generation != generation_) return false;
  member->is_on_trial = true;
  seats_[index] = {member, {}};
  StartWhatCanRun();
  return true;
}

bool Scheduler::Confirm(Member& member, bool had_peers) {
  const auto has_peer = [](const Seat& seat) { return seat.member && !seat.member->is_on_trial; };
  const std::lock_guard lock(mutex_);
  if (!had_peers && std::any_of(seats_.begin(), seats_.end(), has_peer)) return false;
  member.is_on_trial = false;
  StartWhatCanRun();
  return true;
}

void Scheduler::Lose(int index, int generation, const std::string& reason, const Member* newcomer) {
  Aftermaths aftermaths;
  {
    const std::lock_guard lock(mutex_);
    if (index >= static_cast<int>(seats_.size()) || generation != generation_) return;
    Seat& seat = seats_[index];
    if (seat.member && seat.member.get() != newcomer) return;
    seat.loss.emplace(Error::Kind::kInterpreterLost,
                      "The pool has no interpreter " + std::to_string(index) + ": " + reason);
    if (const std::shared_ptr<Member> member = std::move(seat.member))
      member->departure = seat.loss;
    AbortUnreachable(aftermaths);
  }
  FinishAside(std::move(aftermaths));
}

void Scheduler::Reseat(const Members& members) {
  const std::lock_guard lock(mutex_);
  CheckOpen();
  for (const auto& member : members) {
    if (member->departure) throw *member->departure;
  }
  for (const auto& member : members) {
    if (const auto old = std::exchange(seats_[member->index], {member, {}}).member) {
      retired_.emplace_back(old)->retirement = Departure(*old, "has left the pool in a restart");
    }
  }
  generation_ = members[0]->generation;
  StartWhatCanRun();
}

void Scheduler::RetireIfWornOut(const std::shared_ptr<Member>& member) {
  if (!max_tasks_ || member->calls < *max_tasks_ || !IsSeated(*member)) return;
  if (!member->running.empty() || member->IsLeased() || member->index >= size_) return;
  if (is_closed_ && queue_.empty()) return;
  Vacate(member);
  member->retirement = Departure(*member, "has left the pool after max_tasks_per_child calls");
  const bool has_work = HasWork(*member);
  if (has_work) {
    retired_.push_back(member);
  } else {
    member->departure = member->retirement;
  }
  RunAside([pool = pool_.lock(), member, has_work] { pool->Renew(member, /*ends=*/!has_work); });
}

void Scheduler::DismissIdleRetired() {
  for (auto at = retired_.begin(); at != retired_.end();) {
    if (HasWork(**at)) {
      ++at;
      continue;
    }
    (*at)->departure = (*at)->retirement;
    RunAside([pool = pool_.lock(), member = *at] { pool->DismissQuietly(member); });
    at = retired_.erase(at);
  }
}

Members Scheduler::CloseSeats(int size) {
  const Clock::time_point start = Clock::now();
  std::unique_lock lock(mutex_);
  size_ = size;
  const auto has_work = [&](const Seat& seat) {
    const Member* member = seat.member.get();
    if (!member) return false;
    CheckNotStalled(*member, start);
    return HasWork(*member) || queue_.HasTasksFor({nullptr, member->index});
  };
  try {
    for (StartWhatCanRun(); CheckOpen(), std::any_of(seats_.begin() + size, seats_.end(), has_work);
         lock.lock()) {
      lock.unlock();
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
      CheckWait();
    }
  } catch (...) {
    if (!lock) lock.lock();
    size_ = seats_.size();
    StartWhatCanRun();
    throw;
  }
  Members leaving;
  for (; static_cast<int>(seats_.size()) > size; seats_.pop_back()) {
    if (const auto& member = seats_.back().member) {
      leaving.emplace_back(member)->departure = LeftInResize(member->index);
    }
  }
  stats_.busy_seconds.resize(size);
  Aftermaths aftermaths;
  AbortUnreachable(aftermaths);
  lock.unlock();
  FinishAside(std::move(aftermaths));
  return leaving;
}

std::optional<Error> Scheduler::WhyUnreachable(const Task& task) const {
  const Routing& routing = task.routing;
  if (routing.member) return routing.member->departure;
  if (routing.interpreter >= static_cast<int>(seats_.size())) {
    return LeftInResize(routing.interpreter);
  }
  if (routing.interpreter != kAnyInterpreter) return seats_[routing.interpreter].loss;
  const Error* loss = nullptr;
  for (int index = 0; index < static_cast<int>(seats_.size()); ++index) {
    if (!Includes(routing.places, index)) continue;
    if (!seats_[index].loss) return std::nullopt;
    loss = &*seats_[index].loss;
  }
  return loss ? *loss : LeftInResize(routing.places[0]);
}

void Scheduler::AbortUnreachable(Aftermaths& aftermaths) {
  for (const std::shared_ptr<Task>& task : queue_.All()) {
    if (auto error = WhyUnreachable(*task)) aftermaths.push_back(Abort(*task, std::move(*error)));
  }
}

void Scheduler::Vacate(const std::shared_ptr<Member>& member) {
  if (IsSeated(*member)) seats_[member->index].member = nullptr;
  retired_.erase(std::remove(retired_.begin(), retired_.end(), member), retired_.end());
}

void Scheduler::SetAside(const std::shared_ptr<Member>& member, const std::string& what_happened) {
  Aftermaths aftermaths;
  {
    const std::lock_guard lock(mutex_);
    if (!member->departure) SetAside(member, what_happened, aftermaths);
  }
  FinishAside(std::move(aftermaths));
}

void Scheduler::SetAside(const std::shared_ptr<Member>& member, const std::string& what_happened,
                         Aftermaths& aftermaths) {
  member->departure.emplace(Error::Kind::kInterpreterLost,
                            "Interpreter " + std::to_string(member->index) + " " + what_happened);
  const bool was_seated = IsSeated(*member);
  if (!was_seated && !member->retirement) return;  // It is joining, and that now fails.
  if (was_seated && !member->running.empty()) {
    stats_.busy_seconds[member->index] += Seconds(Clock::now() - member->started);
  }
  stats_.replacements += was_seated;
  member->has_left = true;
  Vacate(member);
  AbortBegun(*member, *member->departure, aftermaths);
  member->holds.clear();
  member->turns.clear();
  member->cleanups.clear();
  AbortUnreachable(aftermaths);
  RunAside([pool = pool_.lock(), member, was_seated] { pool->Replace(member, was_seated); });
}

void Scheduler::AbortBegun(Member& member, const Error& error, Aftermaths& aftermaths) {
  while (!member.suspended.empty()) {
    aftermaths.push_back(Abort(*member.suspended.begin()->second, error));
  }
  for (const auto& task : member.running) {
    if (task->phase != Task::Phase::kEnded) aftermaths.push_back(Abort(*task, error));
  }
}

void Scheduler::Break(const Error& error) {
  Aftermaths aftermaths;
  {
    const std::lock_guard lock(mutex_);
    breakage_ = error;
    for (const auto& member : Present()) AbortBegun(*member, error, aftermaths);
    for (const auto& task : queue_.All()) aftermaths.push_back(Abort(*task, error));
  }
  FinishAside(std::move(aftermaths));
}

}  // namespace torch_deploy::internal
