// Each line is an event, and after "->" all the actions that it must lead to. simulation.h has the
// language.
#include <gtest/gtest.h>

#include "tests/runtime/policy/simulation.h"

namespace torch_deploy::internal {
namespace {

std::string Trimmed(const std::string& text) {
  const size_t first = text.find_first_not_of(' ');
  return first == text.npos ? "" : text.substr(first, text.find_last_not_of(' ') + 1 - first);
}

void Check(const char* pool, const char* table) {
  Simulation simulation(pool);
  std::istringstream lines(table);
  for (std::string line; std::getline(lines, line);) {
    const size_t arrow = line.find("->");
    const std::string event = Trimmed(line.substr(0, arrow));
    const std::string expected = arrow == line.npos ? "" : Trimmed(line.substr(arrow + 2));
    if (event.empty()) continue;
    ASSERT_EQ(simulation.Do(event), expected) << "at: " << event;
  }
}

TEST(Calls, GoByPriorityAndThenByAge) {
  Check("1", R"(
    call a                -> 0 runs a
    call b priority=-1
    call c
    call d priority=5
    call e
    finish 0              -> 0 runs d
    finish 0              -> 0 runs c
    finish 0              -> 0 runs e
    finish 0              -> 0 runs b)");
}

TEST(Calls, RunOnlyWhereTheirObjectIsAndHoldUpNoOthers) {
  Check("2", R"(
    call a places=1       -> 1 runs a
    call b places=1
    call c                -> 0 runs c
    finish 0
    finish 1              -> 1 runs b)");
}

TEST(Calls, FailAtTheirDeadline) {
  Check("1", R"(
    call late timeout=0   -> late TimeoutError
    call a timeout=20     -> 0 runs a
    call b timeout=10
    tick 9
    tick 1                -> b TimeoutError
    tick 10               -> a TimeoutError, interrupt a
    call c
    finish 0              -> a stopped, 0 runs c
    withdraw c
    cancel c              -> c CancelledError, interrupt c)");
}

TEST(Calls, AreRefusedByAFullQueueOrAClosedPool) {
  Check("1 queue_limit=1", R"(
    call a                -> 0 runs a
    call b
    call c                -> QueueFull
    withdraw b            -> b CancelledError
    close
    call d                -> PoolClosed
    call nested by=a
    finish 0              -> 0 runs nested
    finish 0
    call e from=0         -> PoolClosed)");
}

TEST(Batches, WaitOnlyWhileAnInterpreterIsIdle) {
  Check("1", R"(
    call a batch=3
    tick 1
    call b batch=3
    tick 1                -> 0 runs a b
    call c batch=3
    cancel a              -> a CancelledError
    cancel b              -> b CancelledError, interrupt b
    finish 0              -> a stopped, b stopped, 0 runs c
    finish 0
    call d batch=2
    call e batch=2        -> 0 runs d e)");
}

TEST(Batches, TakeTheOldestAndThoseNearestInLengthUpToTheMostRows) {
  Check("1", R"(
    call busy                             -> 0 runs busy
    call a batch=2 rows=1 length=100
    call b batch=2 rows=6 length=20
    call c batch=2 rows=1 length=110
    call d batch=2 rows=6 length=20
    finish 0                              -> 0 runs a c
    finish 0                              -> 0 runs b
    finish 0                              -> 0 runs d)");
}

TEST(Batches, AllowLessPaddingOnceTheyAreLarge) {
  Check("1", R"(
    call busy                             -> 0 runs busy
    call a batch=9 rows=1 length=20
    call b batch=9 rows=1 length=200
    finish 0                              -> 0 runs a b
    call c batch=9 rows=1 length=50
    call d batch=9 rows=1 length=50
    call e batch=9 rows=1 length=50
    call f batch=9 rows=1 length=50
    call g batch=9 rows=1 length=50
    call h batch=9 rows=1 length=50
    call i batch=9 rows=1 length=50
    call j batch=9 rows=1 length=50
    call k batch=9 rows=1 length=100
    finish 0                              -> 0 runs c d e f g h i j
    finish 0                              -> 0 runs k)");
}

TEST(Leases, LetInOnlyTheirOwnCallsAndWhatTheirThreadWaitsFor) {
  Check("1", R"(
    lease l               -> 0 runs l
    wait l 1
    finish 0
    try_lease m           -> None
    call other
    wait other 2
    call own through=l    -> 0 runs own
    finish 0
    call awaited
    wait awaited 1        -> 0 runs awaited
    finish 0
    end l                 -> 0 runs other)");
}

TEST(Leases, LetTheirThreadsCoroutineFinish) {
  Check("1", R"(
    try_lease l
    wait l 1
    call a object=1 concurrency=2
    wait a 1              -> 0 runs a
    pending 0             -> 0 runs a
    pending 0
    work 0                -> 0 runs loop
    wake a
    finish 0              -> 0 runs a
    finish 0
    work 0)");
}

TEST(Leases, WaitForStreamsAndCoroutines) {
  Check("1", R"(
    call a object=1 concurrency=2   -> 0 runs a
    lease l
    pending 0                       -> 0 runs a
    pending 0
    wake a                          -> 0 runs a
    finish 0                        -> 0 runs l)");
}

TEST(Leases, ThatAreIdleHaveAwaitedCallsRefused) {
  Check("1", R"(
    try_lease l
    call unawaited
    call patient timeout=60000
    wait patient 2
    call a
    wait a 3
    tick 4900
    tick 1100             -> a Deadlock)");
}

TEST(Streams, KeepEvenTheirOwnThreadOutOfTheirReplica) {
  Check("1", R"(
    stream s object=1               -> 0 runs s
    wait s 1
    finish 0
    call a object=1
    wait a 1
    call b object=2 other=1
    wait b 1
    call c object=2                 -> 0 runs c
    call item object=1 through=s
    finish 0                        -> 0 runs item
    finish 0
    end s                           -> 0 runs a)");
}

TEST(Streams, AreNotDelayedWhileAnotherInterpreterCanTakeTheCall) {
  Check("2", R"(
    stream s object=1     -> 0 runs s
    wait s 1
    finish 0
    call a object=2       -> 1 runs a
    call b object=2
    call c object=2
    wait c 1
    tick 2000             -> 0 runs c)");
}

TEST(Permits, AreKeptUntilAStreamsCleanupHasEnded) {
  Check("1", R"(
    stream s object=1     -> 0 runs s
    finish 0
    stream t object=1
    end_later s
    work 0                -> 0 runs loop
    wake s
    finish 0              -> 0 runs t)");
}

TEST(Permits, AreSharedByStreamsAndCoroutinesAndKeptUntilACoroutinesCleanupHasEnded) {
  Check("1", R"(
    stream s object=1 concurrency=2     -> 0 runs s
    finish 0
    call a object=1 concurrency=2       -> 0 runs a
    pending 0                           -> 0 runs a
    pending 0
    call b object=1 concurrency=2       -> 0 runs b
    pending 0
    call plain object=1 concurrency=2   -> 0 runs plain
    finish 0
    cancel a                            -> a CancelledError, interrupt a
    wake a                              -> a stopped, 0 runs b)");
}

TEST(Permits, AreNotGivenForWaitingInALeasesThread) {
  Check("1", R"(
    try_lease l
    wait l 1
    stream s object=1 concurrency=2
    wait s 1              -> 0 runs s
    finish 0
    stream t object=1 concurrency=2
    wait t 1              -> 0 runs t
    finish 0
    stream u object=1 concurrency=2
    wait u 1
    end s                 -> 0 runs u)");
}

TEST(NestedCalls, ThatWaitInACircleHaveOneCallersRefused) {
  Check("2", R"(
    call a                -> 0 runs a
    call b                -> 1 runs b
    call a1 by=a
    call b1 by=b
    call b2 by=b
    tick 1500             -> b1 Deadlock, b2 Deadlock
    finish 1              -> 1 runs a1
    tick 9000)");
}

TEST(NestedCalls, WaitBehindASlowCallThatDoesNotWaitForThem) {
  Check("1", R"(
    call a object=1 concurrency=2   -> 0 runs a
    pending 0                       -> 0 runs a
    call a1 object=2 by=a
    call a2 object=2 by=a
    pending 0                       -> 0 runs a1
    tick 9000
    block 0
    tick 1000                       -> a2 Deadlock)");
}

TEST(NestedCalls, AreRefusedIfTheirCallersHaveAllThePermits) {
  Check("1", R"(
    call a object=1 concurrency=2         -> 0 runs a
    pending 0                             -> 0 runs a
    pending 0
    call b object=1 concurrency=2         -> 0 runs b
    pending 0                             -> 0 runs b
    pending 0
    call a1 object=1 concurrency=2 by=a   -> 0 runs a1
    pending 0
    tick 9000
    call b1 object=1 concurrency=2 by=b   -> 0 runs b1
    pending 0
    tick 2000                             -> b1 Deadlock, interrupt b1)");
}

TEST(NestedCalls, OfANewcomersFactoryDoNotWaitForItsOwnSeat) {
  Check("1", R"(
    kill 0                -> set aside 0 and refill
    call patient
    call nested from=0'
    tick 2000             -> nested Deadlock
    join 0'               -> 0' runs patient)");
}

TEST(Seats, OfStuckInterpretersAreRefilled) {
  Check("1 stuck_after=100", R"(
    call a timeout=10     -> 0 runs a
    call b
    call handle on=0
    tick 109              -> a TimeoutError, interrupt a
    tick 1                -> handle InterpreterLost, set aside 0 and refill
    join 0'               -> 0' runs b
    finish 0              -> a stopped
    kill 0'               -> b InterpreterLost, interrupt b, set aside 0' and refill
    call c
    lose 0                -> c InterpreterLost)");
}

TEST(Seats, AreGivenUpAfterMaxTasksButNotDuringALease) {
  Check("1 max_tasks=1", R"(
    call all at=0         -> 0 runs all
    finish 0
    try_lease l
    call a through=l      -> 0 runs a
    finish 0
    end l                 -> dismiss 0 and refill
    stream s object=1
    join 0'               -> 0' runs s
    finish 0'             -> refill 0'
    call item through=s   -> 0' runs item
    finish 0'
    end s                 -> dismiss 0')");
}

TEST(Seats, ChangeHandsInARestartWhileTheOldMembersFinish) {
  Check("2", R"(
    call a                -> 0 runs a
    call b places=0
    call handle on=0
    restart               -> 0' runs b, dismiss 1
    call late on=0        -> late InterpreterLost
    finish 0              -> 0 runs handle
    finish 0              -> dismiss 0)");
}

TEST(Seats, CloseOnceTheirWorkIsDone) {
  Check("2", R"(
    call a                -> 0 runs a
    call b                -> 1 runs b
    call handle on=1
    call c
    call placed places=1
    shrink 1
    finish 1              -> 1 runs handle
    finish 1              -> 1 runs placed
    shrunk                -> NotYet
    finish 1
    shrunk
    finish 0              -> 0 runs c)");
}

}  // namespace
}  // namespace torch_deploy::internal

// That of tests/support would link the whole runtime.
int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
