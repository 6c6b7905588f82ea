#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "interpreter/host/interpreters/guest_services.h"
#include "interpreter/host/pools/clients.h"
#include "interpreter/host/pools/history.h"
#include "interpreter/host/pools/names.h"
#include "interpreter/host/pools/sequencer.h"
#include "interpreter/host/scheduling/latch.h"
#include "interpreter/host/scheduling/scheduler.h"
#include "interpreter/host/scheduling/task.h"
#include "torch_deploy/options.h"

namespace torch_deploy::internal {

// What a pool is to both hosts. Objects and tasks keep it alive, closed or not.
class PoolCore final : public TaskOwner, public std::enable_shared_from_this<PoolCore> {
 public:
  // Starts the interpreters, in parallel. Throws.
  static std::shared_ptr<PoolCore> Open(const PoolOptions& options,
                                        std::vector<std::string> python_flags = {});

  int size() const { return scheduler_->size(); }
  Scheduler& scheduler() override { return *scheduler_; }
  GuestServices& services() { return *services_; }
  History& history() { return history_; }
  Sequencer& sequencer() { return sequencer_; }
  Clients& clients() { return clients_; }
  Names& names() { return names_; }
  // With stuck_after or max_tasks_per_child.
  bool ReplacesByItself() const { return replaces_by_itself_ && !is_closing_; }

  // Also sends the task to where its handles live, and throws if that is not in this pool.
  std::shared_ptr<Task> Submit(Work work, Routing routing);
  // Calls a function of the guest in each interpreter that has the arguments' objects, beside
  // whatever runs there. Throws.
  std::vector<Message> Inspect(const std::string& function, const Message& arguments);
  // The interpreters forget the object once the result is dropped. With a `member`, it is a handle.
  std::shared_ptr<Remote> NewRemote(uint64_t number, std::shared_ptr<Member> member = nullptr);
  // Waits until the interpreters that run no call have given back the memory of what was dropped.
  void Settle();

  Stats stats();
  std::vector<std::string> Stacks();

  void Resize(int size);
  void Restart();

  // From now on, a crash in an interpreter breaks every pool, and the process has a few seconds to
  // exit. For a host that can unwind.
  static void BreakAllOnCrash();

  // Refuses new tasks. The pool closes once the others have ended.
  void BeginClose();
  // The same, and waits for that.
  void Close();
  // After `limit`, abandons the pool instead.
  void CloseWithin(Clock::duration limit);
  // Closes, cancels every call, and soon stops waiting for the interpreters.
  void Abandon();
  Latch& closed() { return closed_; }

  void CheckIndex(int index) const;
  void CheckOpen() const;
  bool IsInOwnProcess() const;
  bool IsOwnThread() const override;
  void CheckProcess() const override;
  void CheckMayWait() const override;

  // Factories of the same edition get the same values from torch_deploy.shared. A reload starts
  // another, so that it runs the loaders again, and later objects share what it has loaded.
  std::atomic<uint64_t> shared_edition = 0;

 private:
  using Step = std::function<void(Member&)>;
  // How an interpreter enters this pool.
  struct Setup;

  PoolCore(const Members& members, const PoolOptions& options);

  void Receive(Task& task, const std::shared_ptr<Member>& member, Reply& reply) override;
  void SetAside(const std::shared_ptr<Member>& member, bool refills) override;
  void Dismiss(const std::shared_ptr<Member>& member, bool refills) override;
  // As Fill, with a warning in place of the exception.
  void Refill(const Member& old) override;

  void Drop(const Remote& object);
  // Has a crash break it.
  void Register();
  // Runs `step` on these interpreters' threads. Waits for those that run no call, and returns the
  // first error among them.
  std::optional<Error> OnEach(const Members& members, const Step& step);
  // If the step fails in any interpreter, closes the pool and throws.
  void SetUpEach(const Step& step);
  // Starts the threads of `count` members, from the index `first` on. Each must be dismissed.
  Members NewMembers(const Setup& setup, int first, int count, int generation);
  Members Living();
  // Finds an interpreter for a seat that waits, or loses the seat and throws.
  void Fill(int index, int generation, bool is_replacement);
  // Has a newcomer repeat the history, and take its seat if that makes it like the others. Returns
  // false if the seat is no longer free. Throws.
  bool Join(const std::shared_ptr<Member>& newcomer, const std::shared_ptr<const Setup>& setup,
            bool is_replacement);
  // Ends their interpreters. One that is stuck ends when it can.
  void EndAll(const Members& members);

  const pid_t process_;
  const std::shared_ptr<Scheduler> scheduler_;
  const std::shared_ptr<GuestServices> services_;
  History history_;
  Sequencer sequencer_;
  Names names_;
  Clients clients_;
  const bool replaces_by_itself_;
  // Null once the pool has closed. Use std::atomic_load.
  std::shared_ptr<const Setup> setup_;
  // A resize or a restart.
  std::atomic<bool> is_changing_ = false;
  int last_generation_ = 0;
  std::atomic<uint64_t> kept_count_ = 0;
  std::atomic<int> stuck_count_ = 0;
  std::atomic<bool> is_closing_ = false;
  Latch closed_;
  // Those whose interpreters have not ended, whether they have a seat or not.
  std::mutex living_mutex_;
  std::set<std::shared_ptr<Member>> living_;
};

}  // namespace torch_deploy::internal
