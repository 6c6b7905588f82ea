#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "interpreter/host/interpreters/guest_services.h"
#include "interpreter/host/objects/history.h"
#include "interpreter/host/scheduling/latch.h"
#include "interpreter/host/scheduling/scheduler.h"
#include "interpreter/host/scheduling/task.h"
#include "torch_deploy/options.h"

namespace torch_deploy::internal {

// What a pool is to both hosts. Objects and tasks keep it alive, closed or not.
class PoolCore : public std::enable_shared_from_this<PoolCore> {
 public:
  // Starts the interpreters, in parallel. Throws.
  static std::shared_ptr<PoolCore> Open(const PoolOptions& options,
                                        std::vector<std::string> python_flags = {});

  int size() const { return scheduler_->size(); }
  Scheduler& scheduler() { return *scheduler_; }
  GuestServices& services() { return *services_; }
  History& history() { return history_; }

  // Also sends the task to where its handles live, and throws if that is not in this pool.
  std::shared_ptr<Task> Submit(Work work, Routing routing);
  // Calls a function of the guest in each interpreter, beside whatever runs there. Throws.
  std::vector<Message> Inspect(const std::string& function, const Message& arguments);
  // Has the interpreters forget an object that no task uses any more.
  void Drop(const Remote& object);
  // Has each run a job after the tasks that it has been given so far, without waiting for that.
  void PostToEach(const std::function<void(Interpreter&)>& job);
  // Waits until the interpreters that run no call have given back the memory of what was dropped.
  void Settle();

  Stats stats();
  std::vector<std::string> Stacks();

  void Resize(int size);
  // For the scheduler, which has set this one aside.
  void Replace(const std::shared_ptr<Member>& member);

  // Refuses new tasks. The pool closes once the others have ended.
  void BeginClose();
  // The same, and waits for that.
  void Close();
  // After `limit`, abandons the pool instead.
  void CloseWithin(Clock::duration limit);
  // Closes, cancels every call, and soon stops waiting for the interpreters.
  void Abandon();
  Latch& closed() { return closed_; }

  // The "module:name"s that are known to lead somewhere.
  bool HasFound(const std::string& name);
  void NoteFound(const std::string& name);

  void CheckIndex(int index) const;
  bool IsInOwnProcess() const;
  // These throw in a forked child, and on a thread that would wait for itself.
  void CheckProcess() const;
  void CheckMayWait() const;

 private:
  using Job = std::function<void(Member&)>;
  // How an interpreter enters this pool.
  struct Setup;

  PoolCore(const Members& members, const PoolOptions& options);
  void CheckOpen() const;
  bool IsOwnThread() const;
  // Runs `job` on these interpreters' threads. Waits for those that run no call, and returns the
  // first error among them.
  std::optional<Error> OnEach(const Members& members, const Job& job);
  // If the step fails in any interpreter, closes the pool and throws.
  void SetUpEach(const Job& step);
  // Finds an interpreter for a seat that waits, or loses the seat and throws.
  void Fill(int index);
  // Ends their sessions, and leaves them to later pools. One that is stuck does so when it can.
  void Dismiss(const Members& members);
  void TrimMemory(const Members& members);

  const pid_t process_;
  const std::shared_ptr<Scheduler> scheduler_;
  const std::shared_ptr<GuestServices> services_;
  History history_;
  // Null once the pool has closed. Use std::atomic_load.
  std::shared_ptr<const Setup> setup_;
  std::atomic<bool> is_resizing_ = false;
  std::atomic<int> stuck_count_ = 0;
  std::atomic<bool> is_closing_ = false;
  Latch closed_;
  std::mutex names_mutex_;
  std::set<std::string> found_names_;
};

}  // namespace torch_deploy::internal
