#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "interpreter/host/scheduling/scheduler.h"

namespace torch_deploy::internal {

// Something that every interpreter of a pool has done.
struct Deed {
  // It is forgotten with the first of these, and left out once any has gone.
  std::vector<std::weak_ptr<Remote>> objects;
  // On the thread of an interpreter that joins, with those objects. Throws.
  std::function<void(const Member&, const std::vector<std::shared_ptr<Remote>>&)> repeat;
  // If set: lets go of what it has from the interpreters of this index and above.
  std::function<void(int)> forget_from = {};
};

// What an interpreter that joins a pool must do to be like the others: run the initializer and the
// factories, and the calls that have changed every replica.
class History {
 public:
  explicit History(Scheduler& scheduler) : scheduler_(scheduler) {}

  // Has `run` do something in the interpreters at the given indexes, and again until none has
  // joined meanwhile. It returns the tasks that succeeded. Then `keep` may call one of the below.
  void Spread(const std::function<Tasks(const std::vector<int>&)>& run,
              const std::function<void()>& keep);
  void Keep(Deed deed);
  // A call. Unless it `is_essential`, an object's take only so much memory, and then nobody joins.
  void Keep(const Work& work, bool is_essential = false);

  // On the member's thread: repeats all, and then asks for its seat. Throws.
  bool Join(const std::shared_ptr<Member>& member);

  void Forget(uint64_t subject);
  void ForgetInterpretersFrom(int index);
  void Clear();

 private:
  struct Entry {
    Deed deed;
    // Equal calls in a row are one entry.
    std::string identity = {};
    size_t times = 1;
  };
  struct Subject {
    std::vector<uint64_t> entries;
    size_t bytes = 0;
  };

  Scheduler& scheduler_;
  std::recursive_mutex mutex_;
  std::map<uint64_t, Entry> entries_;
  std::map<uint64_t, Subject> subjects_;
  uint64_t last_entry_ = 0;
  bool is_cleared_ = false;
};

// Waits for tasks that were each for one index, leaves out those whose index has no interpreter any
// more, and throws the first error of the rest.
Tasks WaitForPresent(Tasks tasks);

}  // namespace torch_deploy::internal
