#include "interpreter/host/pools/history.h"

#include <algorithm>

namespace torch_deploy::internal {
namespace {

constexpr size_t kMostBytes = 64 << 20;

}  // namespace

void History::Spread(const Places& places, const std::function<Tasks(const std::vector<int>&)>& run,
                     const std::function<void()>& keep) {
  std::set<std::shared_ptr<Member>> done;
  for (;;) {
    std::vector<int> lacking;
    {
      const std::lock_guard lock(mutex_);
      const std::vector<Seat> seats = scheduler_.Seats();
      for (int index = 0; index < static_cast<int>(seats.size()); ++index) {
        const auto& [member, loss] = seats[index];
        if (Includes(places, index) && !loss && !done.count(member)) lacking.push_back(index);
      }
      if (lacking.empty()) return keep();
    }
    for (const auto& task : run(lacking)) done.insert(task->member);
  }
}

History::Object& History::RecordOf(const std::shared_ptr<Remote>& remote) {
  Object& object = objects_[remote ? remote->number : 0];
  object.remote = remote;
  return object;
}

bool History::Keep(ReplayEntry entry, size_t bytes, std::string identity) {
  const std::lock_guard lock(mutex_);
  if (is_cleared_) return true;
  const auto last = entries_.find(last_entry_);
  if (!identity.empty() && last != entries_.end() && last->second.identity == identity) {
    ++last->second.times;
    return true;
  }
  Object& object = RecordOf(entry.object ? entry.object->lock() : nullptr);
  if ((object.bytes += bytes) > kMostBytes) return false;
  object.entries.push_back(++last_entry_);
  entries_[last_entry_] = {std::move(entry), std::move(identity)};
  return true;
}

bool History::NoteGap(const std::shared_ptr<Remote>& object, Gap gap) {
  const std::lock_guard lock(mutex_);
  if (is_cleared_) return false;
  std::optional<Gap>& known = RecordOf(object).gap;
  if (known && (known->survives_restart || !gap.survives_restart)) return false;
  known = std::move(gap);
  return true;
}

void History::CheckNoGap(int index, bool is_for_restart) {
  Remotes locked;  // Dropping one may change `objects_`.
  const std::lock_guard lock(mutex_);
  for (const auto& [id, object] : objects_) {
    if (!object.gap || (is_for_restart && !object.gap->survives_restart)) continue;
    const auto& remote = locked.emplace_back(object.remote.lock());
    if (id == 0 || (remote && Includes(remote->places, index))) {
      throw Error(Error::Kind::kSetup, object.gap->cause);
    }
  }
}

auto History::NextFor(const Cursor& cursor) -> std::map<uint64_t, Entry>::iterator {
  if (is_cleared_ || cursor.member->has_left) {
    throw Error(Error::Kind::kClosed, "The pool is closed.");
  }
  auto next = entries_.lower_bound(cursor.entry);
  const bool is_done =
      next != entries_.end() && next->first == cursor.entry && next->second.times == cursor.times;
  return is_done ? std::next(next) : next;
}

void History::CatchUp(Cursor& cursor) {
  const int index = cursor.member->index;
  for (;;) {
    std::unique_lock lock(mutex_);
    const auto next = NextFor(cursor);
    if (next == entries_.end()) return;
    cursor.times = next->first == cursor.entry ? cursor.times + 1 : 1;
    cursor.entry = next->first;
    const ReplayEntry entry = next->second.replay;
    lock.unlock();
    const std::shared_ptr<Remote> object = entry.object ? entry.object->lock() : nullptr;
    if ((entry.object && !object) || (cursor.is_for_restart && !entry.survives_restart)) continue;
    Remotes needed = entry.arguments;
    if (object) needed.push_back(object);
    const auto is_here = [&](const auto& each) { return Includes(each->places, index); };
    if (!std::all_of(needed.begin(), needed.end(), is_here)) continue;
    cursor.used.insert(needed.begin(), needed.end());
    entry.repeat(*cursor.member, object);
  }
}

bool History::IfCaughtUp(const std::vector<Cursor*>& cursors, const std::function<void()>& seat) {
  const std::lock_guard lock(mutex_);
  for (const Cursor* cursor : cursors) {
    if (NextFor(*cursor) != entries_.end()) return false;
    CheckNoGap(cursor->member->index, cursor->is_for_restart);
  }
  seat();
  return true;
}

Remotes History::Objects() {
  Remotes remotes;
  const std::lock_guard lock(mutex_);
  for (const auto& [id, object] : objects_) {
    if (auto remote = object.remote.lock()) remotes.push_back(std::move(remote));
  }
  return remotes;
}

bool History::Supersede(uint64_t object) {
  const std::lock_guard lock(mutex_);
  for (const auto& [number, entry] : entries_) {
    for (const auto& argument : entry.replay.arguments) {
      if (argument->number == object) return true;
    }
  }
  if (const auto found = objects_.find(object); found != objects_.end()) found->second.gap.reset();
  return false;
}

void History::Forget(uint64_t object) {
  std::vector<decltype(entries_)::node_type> forgotten;  // They may hold objects, which call this.
  const std::lock_guard lock(mutex_);
  if (const auto found = objects_.extract(object)) {
    for (uint64_t number : found.mapped().entries) forgotten.push_back(entries_.extract(number));
  }
}

void History::NoteRestart() {
  std::vector<decltype(entries_)::node_type> forgotten;
  const std::lock_guard lock(mutex_);
  for (auto& [id, object] : objects_) object.gap.reset();
  for (auto at = entries_.begin(); at != entries_.end();) {
    const auto entry = at++;
    if (!entry->second.replay.survives_restart) forgotten.push_back(entries_.extract(entry));
  }
}

void History::Clear() {
  decltype(entries_) forgotten;
  const std::lock_guard lock(mutex_);
  is_cleared_ = true;
  forgotten.swap(entries_);
  objects_.clear();
}

Tasks WaitForPresent(Tasks tasks) {
  WaitUntilEnded(tasks);
  const auto is_absent = [](const std::shared_ptr<Task>& task) {
    const std::optional<Error>& error = task->outcome().error;
    return !task->member && error && error->kind() == Error::Kind::kInterpreterLost;
  };
  tasks.erase(std::remove_if(tasks.begin(), tasks.end(), is_absent), tasks.end());
  return tasks;
}

}  // namespace torch_deploy::internal
