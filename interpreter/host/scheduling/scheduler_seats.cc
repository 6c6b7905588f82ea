// The part of the scheduler that interpreters join and leave.
#include <algorithm>
#include <thread>

#include "interpreter/host/interpreters/process.h"
#include "interpreter/host/scheduling/pool_core.h"
#include "interpreter/host/scheduling/scheduler.h"

namespace torch_deploy::internal {

std::vector<Seat> Scheduler::Seats() {
  const std::lock_guard lock(mutex_);
  return seats_;
}

Members Scheduler::AllMembers() {
  Members members;
  for (const Seat& seat : Seats()) {
    if (seat.member) members.push_back(seat.member);
  }
  return members;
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
  queue_.Reserve(size_);
  stats_.busy_seconds.resize(size_);
  return opened;
}

bool Scheduler::Admit(const std::shared_ptr<Member>& member) {
  const std::lock_guard lock(mutex_);
  const size_t index = member->index;
  if (is_drained_ || index >= seats_.size() || seats_[index].member) return false;
  seats_[index] = {member, {}};
  StartWhatCanRun();
  return true;
}

void Scheduler::Lose(int index, const std::string& reason) {
  Aftermaths aftermaths;
  {
    const std::lock_guard lock(mutex_);
    if (index >= static_cast<int>(seats_.size()) || seats_[index].member) return;
    seats_[index].loss.emplace(
        Error::Kind::kInterpreterLost,
        "The pool has no interpreter " + std::to_string(index) + ": " + reason);
    AbortUnreachable(aftermaths);
  }
  FinishAside(std::move(aftermaths));
}

Members Scheduler::CloseSeats(int size) {
  const Clock::time_point start = Clock::now();
  std::unique_lock lock(mutex_);
  size_ = size;
  const auto has_work = [&](const Seat& seat) {
    const Member* member = seat.member.get();
    if (!member) return false;
    CheckNotStalled(*member, start);
    return !member->running.empty() || member->IsHeld() || !member->suspended.empty() ||
           queue_.HasTasksFor(member->index);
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
  const auto is_lost = [](const Seat& seat) { return seat.loss.has_value(); };
  return std::all_of(seats_.begin(), seats_.end(), is_lost) ? seats_[0].loss : std::nullopt;
}

void Scheduler::AbortUnreachable(Aftermaths& aftermaths) {
  for (const std::shared_ptr<Task>& task : queue_.All()) {
    if (auto error = WhyUnreachable(*task)) aftermaths.push_back(Abort(*task, std::move(*error)));
  }
}

void Scheduler::SetAside(Seat& seat, Aftermaths& aftermaths) {
  const std::shared_ptr<Member> member = std::move(seat.member);
  member->departure.emplace(Error::Kind::kInterpreterLost,
                            "Interpreter " + std::to_string(member->index) +
                                " did not stop when it was interrupted, and was set aside with its"
                                " handles, streams and leases. It was at:\n" +
                                member->interpreter->guest().Stack());
  member->has_left = true;
  member->holds.clear();
  member->turns.clear();
  stats_.busy_seconds[member->index] += Seconds(Clock::now() - member->started);
  ++stats_.replacements;
  while (!member->suspended.empty()) {
    aftermaths.push_back(Abort(*member->suspended.begin()->second, *member->departure));
  }
  const std::shared_ptr<Task>& stuck = member->running[0];
  if (stuck->phase != Task::Phase::kEnded) {  // It is a turn of the event loop.
    aftermaths.push_back(Abort(*stuck, *member->departure));
  }
  AbortUnreachable(aftermaths);
  RunAside([pool = stuck->pool, member] { pool->Replace(member); });
}

}  // namespace torch_deploy::internal
