#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "interpreter/host/interpreters/guest_services.h"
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

  int size() const { return interpreters_.size(); }
  Scheduler& scheduler() { return *scheduler_; }
  GuestServices& services() { return *services_; }

  // Also sends the task to where its handles live, and throws if that is not in this pool.
  std::shared_ptr<Task> Submit(Work work, Routing routing);
  // Calls a function of the guest in each interpreter, beside whatever runs there. Throws.
  std::vector<Message> Inspect(const std::string& function, const Message& arguments);
  // Has an interpreter, or all, forget an object that no task uses any more.
  void Drop(uint64_t number, int interpreter);
  // Has an interpreter forget a stream, after the tasks that it has been given so far.
  void DropStream(uint64_t number, int interpreter);
  // Waits until the interpreters that run no call have given back the memory of what was dropped.
  void Settle();

  // Refuses new tasks. The pool closes once the others have ended.
  void BeginClose();
  // The same, and waits for that.
  void Close();
  // After Ctrl-C: closes, and soon stops waiting for the interpreters' threads and exit handlers.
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
  using Job = std::function<void(Interpreter&, int)>;

  PoolCore(std::vector<Interpreter*> interpreters, const PoolOptions& options);
  // Runs `job` on every interpreter's thread. Waits for those that run no call, and returns the
  // first error among them.
  std::optional<Error> OnEach(const Job& job);
  // If the step fails in any interpreter, closes the pool and throws.
  void SetUpEach(const Job& step);
  void Retire();

  const pid_t process_;
  const std::vector<Interpreter*> interpreters_;
  const std::shared_ptr<Scheduler> scheduler_;
  const std::shared_ptr<GuestServices> services_;
  std::atomic<bool> is_closing_ = false;
  std::atomic<bool> is_retired_ = false;
  Latch closed_;
  std::mutex names_mutex_;
  std::set<std::string> found_names_;
};

}  // namespace torch_deploy::internal
