// Drives the policy with events that are written as text, and describes its actions as text.
//
//   call NAME OPTIONS     stream NAME OPTIONS     lease NAME OPTIONS     try_lease NAME
//   finish MEMBER         pending MEMBER          its request returns, or its coroutine waits
//   cancel NAME           withdraw NAME           with and without an interruption
//   wait NAME THREAD      block MEMBER
//   end NAME              end_later NAME          a lease or a stream, or a stream with a cleanup
//   wake NAME             work MEMBER             an outcome or a cleanup's end, or other work
//   tick MILLISECONDS     close
//   kill MEMBER    join MEMBER    lose INDEX    restart    grow SIZE    shrink SIZE    shrunk
//
// A member is named by its index, with a ' for each one before it that had this index. OPTIONS are
// KEY=VALUE: object, other, concurrency, priority, timeout, places (as digits), at (an index), on
// (a member), through, batch (the most calls), rows, length, by (a task) and from (a member).
#pragma once

#include <map>
#include <memory>
#include <sstream>
#include <string>
#include <vector>

#include "interpreter/host/policy/policy.h"

namespace torch_deploy::internal {

class Simulation {
 public:
  // `settings` is the pool's size, and then any of queue_limit, stuck_after and max_tasks.
  explicit Simulation(const std::string& settings);
  ~Simulation();

  // Returns the actions, with ", " between them.
  std::string Do(const std::string& event);

  std::string NameOf(const TaskState& task) const;
  std::string NameOf(const Member& member) const;

  Time now = Time() + std::chrono::hours(1);
  std::map<std::string, std::shared_ptr<Member>> members;
  std::map<std::string, std::shared_ptr<TaskState>> tasks;
  std::unique_ptr<Policy> policy;
  // Those of the last event.
  std::vector<Action> actions;

 private:
  std::shared_ptr<Member> NewMember(int index, int generation);
  Needs ReadNeeds(std::istream& words);
  std::shared_ptr<Claim> ClaimOf(const std::string& name) const;
  void Send(const std::string& verb, const std::string& name, std::istream& words);
  std::string Describe(const Action& action) const;

  uint64_t last_serial_ = 0;
  std::map<const void*, std::string> names_;
  std::map<std::string, uint64_t> cleanups_;
  std::map<int, std::shared_ptr<const BatchOptions>> batches_;
  Time shrinking_since_;
};

}  // namespace torch_deploy::internal
