#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "interpreter/host/interpreters/guest_services.h"
#include "interpreter/host/scheduling/scheduler.h"
#include "interpreter/host/scheduling/task.h"
#include "torch_deploy/options.h"

namespace torch_deploy::internal {

// What a pool is to both hosts. Objects and tasks keep it alive, closed or not.
class PoolCore : public std::enable_shared_from_this<PoolCore> {
 public:
  // Starts the interpreters, in parallel. Throws.
  static std::shared_ptr<PoolCore> Open(const PoolOptions& options);

  int size() const { return interpreters_.size(); }
  Scheduler& scheduler() { return *scheduler_; }
  GuestServices& services() { return *services_; }

  // Also sends the task to where its handles live, and throws if that is not in this pool.
  std::shared_ptr<Task> Submit(Work work, Routing routing);
  // Has an interpreter, or all, forget an object, between two tasks.
  void Drop(uint64_t number, int interpreter);
  // Waits until the interpreters have done what was posted to them, and what that posted.
  void Settle();
  void Close();

  void CheckIndex(int index) const;
  bool IsInOwnProcess() const;
  // These throw in a forked child, and on a thread that would wait for itself.
  void CheckProcess() const;
  void CheckMayWait() const;

 private:
  PoolCore(std::vector<Interpreter*> interpreters, const PoolOptions& options);
  // Runs `job` on every interpreter's thread, and returns what each threw.
  std::vector<std::optional<Error>> OnEach(std::function<void(Interpreter&, int)> job);
  // If the step fails in any interpreter, closes the pool and throws.
  void SetUpEach(std::function<void(Interpreter&, int)> step);
  void Retire();

  const pid_t process_;
  const std::vector<Interpreter*> interpreters_;
  const std::shared_ptr<Scheduler> scheduler_;
  const std::shared_ptr<GuestServices> services_;
  std::mutex close_mutex_;
  std::atomic<bool> is_retired_ = false;
};

}  // namespace torch_deploy::internal
