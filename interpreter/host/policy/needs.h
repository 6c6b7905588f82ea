// What the policy is told about a task.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <tuple>

#include "interpreter/host/values/message.h"
#include "interpreter/host/values/places.h"
#include "torch_deploy/options.h"

namespace torch_deploy::internal {

struct Claim;
struct Member;
struct Permit;

using Time = Clock::time_point;

// The interpreter that has made a nested call, through a client.
struct Caller {
  // A Member's id and index. While it joins the pool, the policy does not know it yet.
  uint64_t member = 0;
  int index = 0;
  // The serial of the request or the coroutine that may wait for the call. 0 stands for any.
  uint64_t serial = 0;
};

struct Needs {
  // Only this member will do, and no other that takes over its index.
  void PinTo(std::shared_ptr<Member> only);

  int interpreter = kAnyInterpreter;
  std::shared_ptr<Member> pinned;
  // If it has no `interpreter`: those that have its objects.
  Places places;

  // Set for a task that runs nothing, and only takes its interpreter for this lease.
  std::shared_ptr<Claim> lease;
  // Set for the opening of a stream, which takes this permit.
  std::shared_ptr<Permit> permit;
  // The lease, or the stream's permit, through which the call is made.
  std::shared_ptr<Claim> through;

  // The id of the object that it works on, or 0 if it only calls a function.
  uint64_t object = 0;
  // The other objects among its arguments.
  std::set<uint64_t> other_objects;
  // How many permits `object` has in each interpreter.
  int concurrency = 1;

  std::optional<Time> deadline;
  int priority = 0;
  std::optional<Caller> caller;

  // Tasks with the same `batch` and `batch_target` may run as one.
  std::shared_ptr<const BatchOptions> batch;
  // The object, the path from it, and the CUDA stream.
  std::tuple<uint64_t, std::string, std::optional<void*>> batch_target;
  CallSize size;

  // Whether it is one interpreter's part of a call_all, an update or a replicate.
  bool is_broadcast = false;
  // A user's call shows in the stats, and can be refused by a full queue. The runtime's cannot.
  bool is_counted = false;
  bool is_limited = false;
};

}  // namespace torch_deploy::internal
