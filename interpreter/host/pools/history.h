#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "interpreter/host/scheduling/scheduler.h"

namespace torch_deploy::internal {

// An initializer, a factory or an update, which a new interpreter repeats.
struct ReplayEntry {
  // The object that it makes or changes, if any. The entry is forgotten with that object.
  std::optional<std::weak_ptr<Remote>> object;
  // The other objects that it needs, and so keeps.
  Remotes arguments;
  // Runs on the new interpreter's thread, with that object. Throws.
  std::function<void(const Member&, const std::shared_ptr<Remote>&)> repeat;
  // A restart leaves out an update that raised.
  bool survives_restart = true;
};

// A change to the replicas that a new interpreter cannot repeat.
struct Gap {
  std::string cause;
  // Whether it is an update, which a restart must not drop.
  bool survives_restart = false;
};

// What a new interpreter must do to be like the others, and what keeps it from becoming so.
class History {
 public:
  // How far one new interpreter has got.
  struct Cursor {
    std::shared_ptr<Member> member;
    bool is_for_restart = false;
    uint64_t entry = 0;
    size_t times = 0;
    // Until it has its seat, it would not hear that one of these has been dropped.
    std::set<std::shared_ptr<Remote>> used = {};
  };

  explicit History(Scheduler& scheduler) : scheduler_(scheduler) {}

  // Has `run` do something in the interpreters at the given indexes, and again until none has
  // joined meanwhile. It returns the tasks that have run. Nobody joins between that and `keep`.
  void Spread(const Places& places, const std::function<Tasks(const std::vector<int>&)>& run,
              const std::function<void()>& keep);
  // Nobody joins until this is dropped.
  [[nodiscard]] std::unique_lock<std::recursive_mutex> Lock() { return std::unique_lock(mutex_); }

  // An entry with the same `identity` as the last one, unless that is empty, costs no memory.
  // Returns false, and keeps nothing, if the entries of its object would take too many `bytes`.
  bool Keep(ReplayEntry entry, size_t bytes = 0, std::string identity = {});
  // Returns whether this is news. `object` is null for a function.
  bool NoteGap(const std::shared_ptr<Remote>& object, Gap gap);
  // Throws if a gap keeps a new interpreter with this index from being like the others.
  void CheckNoGap(int index, bool is_for_restart);

  // Runs on the new interpreter's thread, and repeats what it lacks. Throws.
  void CatchUp(Cursor& cursor);
  // Unless one of them lacks something, calls `seat` before anything more is kept. Returns whether
  // it has. Throws.
  bool IfCaughtUp(const std::vector<Cursor*>& cursors, const std::function<void()>& seat);

  // The objects that interpreters hold.
  Remotes Objects();
  // A reload has replaced this object, so its gap matters only if another object holds it.
  // Returns whether one does.
  bool Supersede(uint64_t object);
  void Forget(uint64_t object);
  // Forgets what only the interpreters before a restart had.
  void NoteRestart();
  void Clear();

 private:
  struct Entry {
    ReplayEntry replay;
    std::string identity = {};
    size_t times = 1;
  };
  struct Object {
    std::weak_ptr<Remote> remote;
    std::vector<uint64_t> entries;
    size_t bytes = 0;
    std::optional<Gap> gap;
  };

  Object& RecordOf(const std::shared_ptr<Remote>& remote);
  // Throws if the cursor's interpreter is no longer wanted.
  std::map<uint64_t, Entry>::iterator NextFor(const Cursor& cursor);

  Scheduler& scheduler_;
  std::recursive_mutex mutex_;
  std::map<uint64_t, Entry> entries_;
  // By id, with 0 for functions.
  std::map<uint64_t, Object> objects_;
  uint64_t last_entry_ = 0;
  bool is_cleared_ = false;
};

// Waits for tasks that were each for one index, and leaves out those that never began because that
// index has no interpreter any more.
Tasks WaitForPresent(Tasks tasks);

}  // namespace torch_deploy::internal
