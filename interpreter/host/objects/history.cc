#include "interpreter/host/objects/history.h"

#include <algorithm>
#include <set>

namespace torch_deploy::internal {
namespace {

constexpr size_t kMostBytes = 64 << 20;
// What any call counts for, so that repeating them all takes no more than seconds.
constexpr size_t kBytesOfCall = 4096;

using Remotes = std::vector<std::shared_ptr<Remote>>;

uint64_t SubjectOf(const std::vector<std::weak_ptr<Remote>>& objects) {
  const std::shared_ptr<Remote> first = objects.empty() ? nullptr : objects[0].lock();
  return first ? first->number : 0;
}

size_t BytesOf(const Message& message) {
  size_t bytes = kBytesOfCall + message.bytes.size();
  for (const Tensor& tensor : message.tensors) {
    bytes += tensor.numel() * tensor.dl_tensor().dtype.bits / 8;
  }
  return bytes;
}

Deed DeedOf(const Work& work) {
  Deed deed;
  const bool has_target = work.request.target != 0;
  if (has_target) deed.objects.push_back(work.target);
  const Remotes& objects = work.arguments.objects;
  deed.objects.insert(deed.objects.end(), objects.begin(), objects.end());
  deed.repeat = [has_target, request = work.request, bytes = work.arguments.bytes,
                 tensors = work.arguments.tensors](const Member& member, const Remotes& objects) {
    member.interpreter->Repeat(request,
                               {bytes, tensors, {objects.begin() + has_target, objects.end()}});
  };
  return deed;
}

void RefuseToRepeat(const Member&, const Remotes&) {
  throw Error(Error::Kind::kSetup,
              "A new interpreter would not be like the others: they have been changed by too many"
              " calls to keep, or by calls with over " +
                  std::to_string(kMostBytes >> 20) +
                  " MiB of arguments. Make such changes in the factory, and reload.");
}

}  // namespace

void History::Spread(const std::function<Tasks(const std::vector<int>&)>& run,
                     const std::function<void()>& keep) {
  std::set<std::shared_ptr<Member>> done;
  for (;;) {
    std::vector<int> lacking;
    {
      const std::lock_guard lock(mutex_);
      const std::vector<Seat> seats = scheduler_.Seats();
      for (size_t index = 0; index < seats.size(); ++index) {
        if (!seats[index].loss && !done.count(seats[index].member)) lacking.push_back(index);
      }
      if (lacking.empty()) return keep();
    }
    for (const auto& task : run(lacking)) done.insert(task->member);
  }
}

void History::Keep(Deed deed) {
  const std::lock_guard lock(mutex_);
  if (is_cleared_) return;
  subjects_[SubjectOf(deed.objects)].entries.push_back(++last_entry_);
  entries_[last_entry_].deed = std::move(deed);
}

void History::Keep(const Work& work, bool is_essential) {
  const std::lock_guard lock(mutex_);
  if (is_cleared_) return;
  std::string identity;
  if (work.arguments.tensors.empty() && work.arguments.objects.empty()) {
    identity = std::to_string(work.request.target) + work.request.path + ' ' + work.arguments.bytes;
    const auto last = entries_.find(last_entry_);
    if (last != entries_.end() && last->second.identity == identity) {
      ++last->second.times;
      return;
    }
  }
  Deed deed = DeedOf(work);
  if (!is_essential) {
    size_t& bytes = subjects_[SubjectOf(deed.objects)].bytes;
    if (bytes > kMostBytes) return;
    bytes += BytesOf(work.arguments);
    if (bytes > kMostBytes) return Keep({deed.objects, RefuseToRepeat});
  }
  Keep(std::move(deed));
  entries_[last_entry_].identity = std::move(identity);
}

bool History::Join(const std::shared_ptr<Member>& member) {
  // Until it has its seat, it would not hear that one of them has been dropped.
  std::set<std::shared_ptr<Remote>> used;
  for (uint64_t number = 0, times = 0;;) {
    std::unique_lock lock(mutex_);
    auto entry = entries_.lower_bound(number);
    if (entry != entries_.end() && entry->first == number && entry->second.times == times) ++entry;
    if (entry == entries_.end()) return !is_cleared_ && scheduler_.Admit(member);
    times = entry->first == number ? times + 1 : 1;
    number = entry->first;
    const Deed deed = entry->second.deed;
    lock.unlock();
    Remotes objects;
    for (const auto& object : deed.objects) objects.push_back(object.lock());
    used.insert(objects.begin(), objects.end());
    if (!std::count(objects.begin(), objects.end(), nullptr)) deed.repeat(*member, objects);
  }
}

void History::Forget(uint64_t subject) {
  std::vector<decltype(entries_)::node_type> forgotten;  // They may hold objects, which call this.
  const std::lock_guard lock(mutex_);
  if (const auto found = subjects_.extract(subject)) {
    for (uint64_t number : found.mapped().entries) forgotten.push_back(entries_.extract(number));
  }
}

void History::ForgetInterpretersFrom(int index) {
  const std::lock_guard lock(mutex_);
  for (const auto& [number, entry] : entries_) {
    if (entry.deed.forget_from) entry.deed.forget_from(index);
  }
}

void History::Clear() {
  decltype(entries_) forgotten;
  const std::lock_guard lock(mutex_);
  is_cleared_ = true;
  forgotten.swap(entries_);
  subjects_.clear();
}

Tasks WaitForPresent(Tasks tasks) {
  WaitUntilEnded(tasks);
  const auto is_lost = [](const std::shared_ptr<Task>& task) {
    const std::optional<Error>& error = task->outcome().error;
    return error && error->kind() == Error::Kind::kInterpreterLost;
  };
  tasks.erase(std::remove_if(tasks.begin(), tasks.end(), is_lost), tasks.end());
  WaitForAll(tasks);
  return tasks;
}

}  // namespace torch_deploy::internal
