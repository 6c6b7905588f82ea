// Seeded random events. The checks keep their own account of who holds what, from the actions.
#include <gtest/gtest.h>

#include <cstdlib>
#include <random>
#include <set>

#include "tests/runtime/policy/simulation.h"

namespace torch_deploy::internal {
namespace {

using Names = std::set<std::string>;
using std::to_string;

// Object 0 stands for functions.
constexpr int kConcurrency[] = {1, 1, 2, 3};

class RandomRun {
 public:
  explicit RandomRun(int seed) : random_(seed), log_(Settings()), pool_(log_) {}

  void Run() {
    for (int step = 0; step < 300 && !testing::Test::HasFailure(); ++step) Step();
    Do("close");
    Do("shrink " + to_string(pool_.policy->seats().size()));  // Closing makes a resize fail.
    // Once the interpreters do their part, every task must end.
    for (int round = 0; round < 1000 && !testing::Test::HasFailure(); ++round) {
      if (unended_.empty() && running_.empty() && cleaning_.empty()) break;
      while (!running_.empty()) Finish(running_.begin()->first, /*may_suspend=*/false);
      for (const std::string& name : Names(cleaning_)) Wake(name);
      for (const std::string& name : Names(suspended_)) Wake(name);
      FillSeats();
    }
    EXPECT_EQ(unended_, Names());
    EXPECT_EQ(stopping_, Names());
  }

  const std::string& log() const { return log_; }

 private:
  int Below(size_t limit) { return random_() % limit; }
  bool OneIn(int count) { return Below(count) == 0; }
  template <class Items>
  auto AnyOf(const Items& items) {
    return *std::next(items.begin(), Below(items.size()));
  }
  TaskState& TaskOf(const std::string& name) { return *pool_.tasks.at(name); }

  std::string Settings() {
    std::string settings = to_string(1 + Below(3));
    if (OneIn(4)) settings += " queue_limit=" + to_string(Below(6));
    if (OneIn(4)) settings += " stuck_after=3000";
    if (OneIn(4)) settings += " max_tasks=" + to_string(1 + Below(20));
    return settings;
  }

  void Step() {
    const int kind = Below(100);
    if (kind < 30) return Submit();
    if (kind < 62 && !running_.empty()) return Finish(AnyOf(running_).first, true);
    if (kind < 66 && !unended_.empty())
      return Do((OneIn(2) ? "cancel " : "withdraw ") + AnyOf(unended_));
    if (kind < 74 && !unended_.empty()) return Wait(AnyOf(unended_));
    if (kind < 80 && !claims_.empty()) return End(AnyOf(claims_));
    if (kind < 85 && !suspended_.empty()) return Wake(AnyOf(suspended_));
    if (kind < 88 && !cleaning_.empty()) return Wake(AnyOf(cleaning_));
    if (kind < 90) return Do("work " + AnyOf(pool_.members).first);
    if (kind < 95) return Tick();
    if (kind < 98) return FillSeats();
    ChangeSeats();
  }

  void Submit() {
    const std::string name = "t" + to_string(pool_.tasks.size());
    const int object = Below(4), kind = Below(12);
    std::string verb = kind == 0 ? "lease" : kind < 3 ? "stream" : "call", options;
    const auto add = [&](const char* key, int value) { options += key + to_string(value); };
    if (kind > 0) add(" object=", object);
    if (kind == 3 && !claims_.empty()) {
      const std::string claim = AnyOf(claims_);
      options = " through=" + claim;
      add(" object=", TaskOf(claim).needs.object);
      add(" concurrency=", TaskOf(claim).needs.concurrency);
    } else if (kind == 4) {
      add(" at=", Below(pool_.policy->size()));
    } else if (kind == 5 || kind == 6) {
      add(" batch=4 rows=", 1 + Below(5));
      add(" length=", 1 + Below(80));
    } else if (kind > 0) {
      add(" concurrency=", kConcurrency[object]);
      if (OneIn(5)) add(" places=", Below(pool_.policy->size()));
      if (OneIn(8)) add(" other=", 1 + Below(3));
      if (OneIn(5) && !running_.empty()) options += " from=" + AnyOf(running_).first;
    }
    if (OneIn(4)) add(" priority=", Below(3) - 1);
    if (OneIn(4)) add(" timeout=", Below(3000));
    unended_.insert(name);
    Do(verb + " " + name + options, name);
  }

  void Finish(const std::string member, bool may_suspend) {
    const std::vector<std::string> names = running_.extract(member).mapped();
    const bool is_loop = names[0] == "loop";
    const bool can_suspend = !is_loop && TaskOf(names[0]).needs.concurrency > 1;
    const bool is_pending =
        may_suspend && can_suspend && !TaskOf(names[0]).needs.permit && OneIn(2);
    for (const std::string& name : names) {
      if (is_pending && unended_.count(name)) suspended_.insert(name);
      if (is_pending || is_loop) continue;
      suspended_.erase(name);
      const Needs& needs = TaskOf(name).needs;
      const bool is_claim = needs.lease || needs.permit;
      if (unended_.erase(name) && is_claim) claims_.insert(name);
      if (!is_claim) holders_.erase(name), cleaning_.erase(name);
    }
    Do((is_pending ? "pending " : "finish ") + member);
  }

  void Wait(const std::string& name) {
    Do("wait " + name + " " + to_string(threads_[name] = 1 + Below(3)));
  }

  void End(const std::string& name) {
    claims_.erase(name);
    const bool has_cleanup = TaskOf(name).needs.permit && TaskOf(name).member && OneIn(2);
    has_cleanup ? void(cleaning_.insert(name)) : void(holders_.erase(name));
    Do((has_cleanup ? "end_later " : "end ") + name);
  }

  void Wake(const std::string& name) {
    if (cleaning_.erase(name)) holders_.erase(name);
    Do("wake " + name);
  }

  void Tick() {
    Do("tick " + to_string(OneIn(3) ? Below(6000) : Below(5)));
    for (const std::string& name : unended_) {
      EXPECT_GT(TaskOf(name).needs.deadline.value_or(Time::max()), pool_.now) << name;
    }
  }

  void FillSeats() {
    for (size_t index = 0; index < pool_.policy->seats().size(); ++index) {
      const Seat& seat = pool_.policy->seats()[index];
      const bool may_join = !OneIn(10);
      if (!seat.member && !seat.loss) Do((may_join ? "join " : "lose ") + to_string(index));
    }
  }

  void ChangeSeats() {
    const int size = pool_.policy->size(), seats = pool_.policy->seats().size();
    if (size < seats) return Do(OneIn(4) ? "shrink " + to_string(seats) : "shrunk");
    const Members present = pool_.policy->Present();
    if (OneIn(4) && !present.empty()) return Do("kill " + pool_.NameOf(*AnyOf(present)));
    if (OneIn(3)) return Do("restart");
    Do(size > 1 && OneIn(2) ? "shrink " + to_string(size - 1) : "grow " + to_string(size + 1));
  }

  void Do(const std::string& event, const std::string& submitted = "") {
    if (event == "close") ForgetLeasesAndStreams();
    const std::string actions = pool_.Do(event);
    log_ += "\n" + event + " -> " + actions;
    if (actions.rfind("QueueFull", 0) == 0) unended_.erase(submitted);
    for (const Action& action : pool_.actions) Note(action);
    CheckNothingWaitsInVain();
    // A host gives up a lease or a stream that it has failed to get.
    while (!failed_claims_.empty()) {
      const std::string name = failed_claims_.extract(failed_claims_.begin()).value();
      holders_.erase(name);
      Do("end " + name);
    }
  }

  void ForgetLeasesAndStreams() {
    for (const std::string& name : Names(holders_)) {
      if (TaskOf(name).needs.lease || TaskOf(name).needs.permit) holders_.erase(name);
    }
  }

  void Note(const Action& action) {
    const std::string name = action.task ? pool_.NameOf(*action.task) : "";
    if (action.kind == Action::Kind::kRun) NoteRun(*action.member);
    if (action.kind == Action::Kind::kStopped) {
      EXPECT_TRUE(stopping_.erase(name)) << name;
    }
    if (action.kind == Action::Kind::kFail) {
      EXPECT_TRUE(unended_.erase(name)) << name << " has ended twice";
      if (action.task->is_stopping || WillStop(*action.task)) stopping_.insert(name);
      if (suspended_.erase(name) && holders_.count(name)) cleaning_.insert(name);
      if (action.task->needs.lease || action.task->needs.permit) failed_claims_.insert(name);
    }
    if (action.kind == Action::Kind::kDismiss) {
      EXPECT_FALSE(running_.count(pool_.NameOf(*action.member)));
      EXPECT_EQ(HoldersIn(*action.member), Names());
    }
    if (action.kind == Action::Kind::kDismiss || action.kind == Action::Kind::kSetAside) {
      EXPECT_TRUE(gone_.insert(action.member.get()).second);
    }
  }

  // Whether it has stopped within the same event.
  bool WillStop(const TaskState& task) const {
    return std::any_of(pool_.actions.begin(), pool_.actions.end(), [&](const Action& action) {
      return action.kind == Action::Kind::kStopped && action.task.get() == &task;
    });
  }

  Names HoldersIn(const Member& member) {
    Names names;
    for (const std::string& name : holders_) {
      if (TaskOf(name).member.get() == &member) names.insert(name);
    }
    return names;
  }

  void NoteRun(const Member& member) {
    EXPECT_FALSE(gone_.count(&member));
    auto [at, was_free] = running_.try_emplace(pool_.NameOf(member));
    EXPECT_TRUE(was_free);
    size_t rows = 0;
    for (const auto& task : member.running) {
      const std::string name = at->second.emplace_back(pool_.NameOf(*task));
      if (!task->is_loop_slice) NoteStart(name, member);
      rows += task->needs.size.rows;
    }
    EXPECT_LE(member.running.size(), member.running[0]->needs.batch ? 4u : 1u);
    EXPECT_LE(rows, 10u);
  }

  void NoteStart(const std::string& name, const Member& member) {
    const Needs& needs = TaskOf(name).needs;
    const bool is_resumed = suspended_.count(name);
    EXPECT_TRUE(unended_.count(name)) << name;
    EXPECT_EQ(begun_.insert(name).second, !is_resumed) << name;
    EXPECT_TRUE(Includes(needs.places, member.index)) << name;
    EXPECT_TRUE(needs.interpreter == kAnyInterpreter || needs.interpreter == member.index) << name;
    const bool takes_permit =
        needs.permit || (is_resumed && !needs.through && !holders_.count(name));
    if (needs.through || (is_resumed && !takes_permit)) return;

    int permits = takes_permit;
    for (const std::string& other : HoldersIn(member)) {
      const Needs& held = TaskOf(other).needs;
      EXPECT_FALSE(needs.lease) << name << " has leased what " << other << " holds";
      if (held.lease) {
        EXPECT_TRUE(is_resumed || (threads_[name] && threads_[name] == threads_[other])) << name;
      } else if (held.object != 0) {
        const bool enters = held.object == needs.object || needs.other_objects.count(held.object);
        EXPECT_FALSE(enters && held.concurrency == 1) << name << " has entered " << other;
        permits += takes_permit && held.object == needs.object;
      }
    }
    EXPECT_LE(permits, needs.concurrency) << name;
    const bool is_claim = needs.lease || needs.permit;
    if (is_claim ? !pool_.policy->is_closed() : takes_permit) holders_.insert(name);
  }

  // No call waits while an interpreter that could run it is idle, and nobody's.
  void CheckNothingWaitsInVain() {
    for (int index = 0; index < pool_.policy->size(); ++index) {
      const Member* member = pool_.policy->seats()[index].member.get();
      if (!member || running_.count(pool_.NameOf(*member)) || !HoldersIn(*member).empty()) continue;
      for (const std::string& name : unended_) {
        const TaskState& task = TaskOf(name);
        const Needs& needs = task.needs;
        const bool is_filling =
            needs.batch && pool_.now - task.submitted < std::chrono::milliseconds(2);
        const bool could_run = needs.pinned ? needs.pinned.get() == member
                               : needs.interpreter == kAnyInterpreter
                                   ? Includes(needs.places, index)
                                   : needs.interpreter == index;
        const bool waits_for_coroutine = needs.lease && !member->suspended.empty();
        EXPECT_TRUE(begun_.count(name) || !could_run || is_filling || waits_for_coroutine) << name;
      }
    }
  }

  std::mt19937 random_;
  std::string log_;
  Simulation pool_;
  std::map<std::string, std::vector<std::string>> running_;
  std::map<std::string, int> threads_;
  std::set<const Member*> gone_;
  Names unended_, begun_, suspended_, stopping_;
  // The leases and streams that their holders have, and those that they have failed to get.
  Names claims_, failed_claims_;
  // The leases, streams and coroutines that take up something, and those of them in their cleanup.
  Names holders_, cleaning_;
};

TEST(RandomEvents, KeepEveryRule) {
  const char* seeds = std::getenv("POLICY_SEEDS");
  for (int seed = 0; seed < (seeds ? std::atoi(seeds) : 300); ++seed) {
    RandomRun run(seed);
    run.Run();
    ASSERT_FALSE(HasFailure()) << "seed " << seed << ", in a pool of " << run.log();
  }
}

}  // namespace
}  // namespace torch_deploy::internal
