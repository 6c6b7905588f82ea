#include "interpreter/host/policy/admission.h"

#include <algorithm>

namespace torch_deploy::internal {

Pin PinOf(const TaskState& task) {
  if (task.member) return {task.member.get(), task.member->index};
  return {task.needs.pinned.get(), task.needs.interpreter};
}

bool IsWithin(Reach reach, const TaskState& task, const Member& member) {
  const Needs& needs = task.needs;
  const auto [pinned, index] = PinOf(task);
  if (pinned) return pinned == &member;
  if (index != kAnyInterpreter) {
    const Reach needed = needs.is_broadcast ? Reach::kBroadcasts : Reach::kItsIndex;
    return index == member.index && reach >= needed;
  }
  if (needs.places.empty()) return reach >= Reach::kAny;
  const Reach needed = needs.places[0] == member.index ? Reach::kItsIndex : Reach::kItsObjects;
  return reach >= needed && Includes(needs.places, member.index);
}

bool MayStart(const TaskState& task, const Member& member, bool holder_waits) {
  const Needs& needs = task.needs;
  if (needs.lease) return !member.IsClaimed() && member.suspended.empty();
  if (task.is_loop_slice) return !member.lease || member.HasCoroutines();
  const bool has_begun = task.member != nullptr, wants_permit = task.WantsPermit();
  if (has_begun && !wants_permit) return true;
  if (member.lease && !holder_waits && !has_begun) return false;
  if (const auto taken = member.shared_permits.find(needs.object);
      wants_permit && taken != member.shared_permits.end()) {
    if (static_cast<int>(taken->second.size()) >= needs.concurrency) return false;
  }
  const auto keeps_it_out = [&](const std::shared_ptr<Permit>& permit) {
    if (permit->object == 0) return needs.object == 0 && wants_permit && !holder_waits;
    return permit->object == needs.object || needs.other_objects.count(permit->object) > 0;
  };
  const auto& permits = member.exclusive_permits;
  return std::none_of(permits.begin(), permits.end(), keeps_it_out);
}

}  // namespace torch_deploy::internal
