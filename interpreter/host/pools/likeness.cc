#include "interpreter/host/pools/likeness.h"

#include <map>
#include <set>

#include "interpreter/host/interpreters/process.h"
#include "interpreter/host/scheduling/job.h"
#include "interpreter/host/values/codec.h"

namespace torch_deploy::internal {
namespace {

// By a parameter's name, which several modules may use.
using Digests = std::map<std::string, std::set<int64_t>>;

// Calls a function of the guest that returns a list, beside whatever runs there. One that keeps
// its GIL for good cannot answer, so a member that leaves meanwhile gives an empty list.
std::vector<Value> Ask(const std::shared_ptr<Member>& member, const char* function,
                       const Message& arguments = EncodeArguments({})) {
  const auto answer = std::make_shared<Message>();
  const std::shared_ptr<Job> job = StartJob([=] {
    *answer =
        member->interpreter->Inspect(std::string("_torch_deploy_guest.") + function, arguments);
  });
  while (!job->done.WaitUntil(Clock::now() + kCheckInterval) && !member->has_left) {
  }
  if (member->has_left) return {};
  if (job->error) throw *job->error;
  return Decode(*answer).as_list();
}

Digests DigestsOf(const std::shared_ptr<Member>& member, const std::shared_ptr<Remote>& object) {
  Digests digests;
  if (!Includes(object->places, member->index)) return digests;
  const Message replica = EncodeReference({object, ""});
  for (const Value& each : Ask(member, "calls.likeness:digest_parameters", replica)) {
    digests[each[0].as_string()].insert(each[1].as_int());
  }
  return digests;
}

// A replica may load more as it is used, so only what the newer one has is compared.
std::optional<std::string> FirstUnlike(const Digests& newer, const Digests& older) {
  for (const auto& [name, digests] : newer) {
    const auto found = older.find(name);
    if (found == older.end()) continue;
    for (const int64_t digest : digests) {
      if (!found->second.count(digest)) return name;
    }
  }
  return std::nullopt;
}

// Replicas that differ among themselves have no parameters for a newcomer to match.
std::optional<std::string> FindUnlikeParameter(const std::shared_ptr<Member>& newcomer,
                                               const Members& others,
                                               const std::shared_ptr<Remote>& object) {
  const Digests own = DigestsOf(newcomer, object);
  std::optional<std::string> unlike;
  Digests first;
  for (size_t at = 0; at < others.size() && !own.empty(); ++at) {
    Digests digests = DigestsOf(others[at], object);
    if (digests.empty()) continue;
    unlike = FirstUnlike(own, digests);
    if (!unlike || FirstUnlike(first, digests)) return std::nullopt;
    first = std::move(digests);
  }
  return unlike;
}

}  // namespace

std::optional<std::string> FindDifference(const std::shared_ptr<Member>& newcomer,
                                          const Members& others, const Remotes& objects) {
  if (others.empty()) return std::nullopt;
  for (const auto& other : others) {
    for (const Value& path : Ask(other, "calls.sources:changed")) {
      return path.as_bytes() +
             " has changed since they imported it. Restart the pool to give them all the new code.";
    }
  }
  for (const auto& object : objects) {
    if (object->has_unlike_replicas) continue;
    if (const auto name = FindUnlikeParameter(newcomer, others, object)) {
      return "its parameter " + *name +
             " differs from theirs. Either a file has changed since they loaded it, or the factory"
             " draws random weights with no seed, or calls have changed theirs. To make all "
             "replicas equal, reload that object or restart the pool.";
    }
  }
  return std::nullopt;
}

bool ParametersDiffer(const Members& members, const std::shared_ptr<Remote>& object) {
  std::vector<Digests> found;
  for (size_t at = 0; at < members.size() && found.size() < 2; ++at) {
    if (Includes(object->places, members[at]->index)) {
      found.push_back(DigestsOf(members[at], object));
    }
  }
  return found.size() == 2 && FirstUnlike(found[0], found[1]);
}

}  // namespace torch_deploy::internal
