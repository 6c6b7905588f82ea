#include "tests/runtime/policy/simulation.h"

#include <stdexcept>

namespace torch_deploy::internal {
namespace {

using std::chrono::milliseconds;

std::map<std::string, std::string> ReadOptions(std::istream& words) {
  std::map<std::string, std::string> options;
  for (std::string word; words >> word;) {
    options[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
  }
  return options;
}

}  // namespace

Simulation::Simulation(const std::string& text) {
  std::istringstream words(text);
  int size = 0;
  words >> size;
  Policy::Settings settings;
  for (const auto& [key, value] : ReadOptions(words)) {
    if (key == "queue_limit") settings.queue_limit = std::stoi(value);
    if (key == "stuck_after") settings.stuck_after = milliseconds(std::stoi(value));
    if (key == "max_tasks") settings.max_tasks_per_child = std::stoi(value);
  }
  settings.new_serial = [this] { return ++last_serial_; };
  settings.stack_of = [](const Member&) { return ""; };
  Members first;
  for (int index = 0; index < size; ++index) first.push_back(NewMember(index, 0));
  policy = std::make_unique<Policy>(first, std::move(settings));
}

// A member and what is under way in it refer to each other.
Simulation::~Simulation() {
  for (const auto& [name, member] : members) {
    member->running.clear();
    member->suspended.clear();
    member->cleanups.clear();
    member->lease = nullptr;
    member->exclusive_permits.clear();
    member->shared_permits.clear();
  }
}

std::shared_ptr<Member> Simulation::NewMember(int index, int generation) {
  std::string name = std::to_string(index);
  while (members.count(name)) name += "'";
  auto member = std::make_shared<Member>(nullptr, members.size() + 1, index, generation);
  names_[member.get()] = name;
  return members[name] = member;
}

std::string Simulation::NameOf(const TaskState& task) const {
  return task.is_loop_slice ? "loop" : names_.at(&task);
}

std::string Simulation::NameOf(const Member& member) const { return names_.at(&member); }

std::shared_ptr<Claim> Simulation::ClaimOf(const std::string& name) const {
  const Needs& needs = tasks.at(name)->needs;
  return needs.lease ? needs.lease : needs.permit;
}

Needs Simulation::ReadNeeds(std::istream& words) {
  Needs needs;
  needs.is_counted = needs.is_limited = true;
  for (const auto& [key, value] : ReadOptions(words)) {
    if (key == "object") {
      needs.object = std::stoi(value);
    } else if (key == "other") {
      needs.other_objects.insert(std::stoi(value));
    } else if (key == "concurrency") {
      needs.concurrency = std::stoi(value);
    } else if (key == "priority") {
      needs.priority = std::stoi(value);
    } else if (key == "timeout") {
      needs.deadline = now + milliseconds(std::stoi(value));
    } else if (key == "places") {
      for (const char digit : value) needs.places.push_back(digit - '0');
    } else if (key == "at") {
      needs.interpreter = std::stoi(value);
      needs.is_broadcast = true;
    } else if (key == "on") {
      needs.PinTo(members.at(value));
    } else if (key == "through") {
      needs.through = ClaimOf(value);
      needs.PinTo(needs.through->member);
      needs.is_limited = false;
    } else if (key == "batch") {
      auto& batch = batches_[std::stoi(value)];
      BatchOptions options{std::stoul(value), milliseconds(2), {}, false, 10, Pad()};
      needs.batch = batch = batch ? batch : std::make_shared<const BatchOptions>(options);
    } else if (key == "rows") {
      needs.size.rows = std::stoi(value);
    } else if (key == "length") {
      needs.size.length = std::stoi(value);
    } else if (key == "by") {
      const TaskState& parent = *tasks.at(value);
      needs.caller = Caller{parent.member->id, parent.member->index, parent.serial};
    } else if (key == "from") {
      const auto found = members.find(value);
      needs.caller = Caller{found == members.end() ? 999 : found->second->id, std::stoi(value)};
    } else {
      throw std::invalid_argument(key);
    }
  }
  return needs;
}

void Simulation::Send(const std::string& verb, const std::string& name, std::istream& words) {
  if (verb == "call" || verb == "stream" || verb == "lease" || verb == "try_lease") {
    Needs needs = ReadNeeds(words);
    if (verb == "stream") needs.permit = std::make_shared<Permit>();
    if (verb == "lease" || verb == "try_lease") {
      needs.lease = std::make_shared<Claim>();
      needs.is_counted = needs.is_limited = false;
    }
    const auto& task = tasks[name] = std::make_shared<TaskState>(std::move(needs));
    names_[task.get()] = name;
    if (verb == "try_lease") {
      if (!policy->TryLease(task->needs.lease, now)) throw Error("None", "", "");
    } else if (const std::optional<Error> refusal = policy->Submit(task, now)) {
      throw *refusal;
    }
  } else if (verb == "finish" || verb == "pending") {
    policy->Finish(members.at(name), verb == "pending", now);
  } else if (verb == "cancel" || verb == "withdraw") {
    policy->Cancel(*tasks.at(name), verb == "cancel", now);
  } else if (verb == "wait") {
    ThreadId thread = 0;
    words >> thread;
    TaskState& task = *tasks.at(name);
    if (const auto claim = ClaimOf(name)) claim->holder = thread;
    task.awaited_since = now;
    policy->NoteWaiter(task, thread, now);
  } else if (verb == "block") {
    policy->NoteBlocked(members.at(name)->id);
  } else if (verb == "end" || verb == "end_later") {
    const Needs& needs = tasks.at(name)->needs;
    if (needs.lease) return policy->EndLease(*needs.lease, now);
    policy->EndStream(needs.permit, verb == "end" ? 0 : cleanups_[name] = ++last_serial_, now);
  } else if (verb == "wake") {
    const TaskState& task = *tasks.at(name);
    policy->WakeLoop(task.member->index, cleanups_.count(name) ? cleanups_[name] : task.serial,
                     now);
  } else if (verb == "work") {
    policy->WakeLoop(members.at(name)->index, 0, now);
  } else if (verb == "tick") {
    // As the timer does, so that NextTick() is tested too.
    const Time end = now + milliseconds(std::stoi(name));
    while (policy->NextTick() <= end) policy->Tick(now = std::max(now, policy->NextTick()));
    now = end;
  } else if (verb == "close") {
    policy->Close(now);
  } else if (verb == "kill") {
    policy->SetAside(members.at(name), "was killed", now);
  } else if (verb == "join") {
    const auto member = NewMember(std::stoi(name), policy->generation());
    if (policy->Admit(member, now)) policy->Confirm(*member, /*had_peers=*/true, now);
  } else if (verb == "lose") {
    policy->Lose(std::stoi(name), policy->generation(), "it failed", nullptr, now);
  } else if (verb == "restart") {
    Members next;
    for (int index = 0; index < policy->size(); ++index) {
      next.push_back(NewMember(index, policy->generation() + 1));
    }
    policy->Reseat(next, now);
  } else if (verb == "grow") {
    policy->OpenSeats(std::stoi(name));
  } else if (verb == "shrink") {
    policy->Narrow(std::stoi(name), shrinking_since_ = now);
  } else if (verb == "shrunk") {
    if (!policy->TryCloseSeats(shrinking_since_, now)) throw Error("NotYet", "", "");
  } else {
    throw std::invalid_argument(verb);
  }
}

std::string Simulation::Describe(const Action& action) const {
  const std::string refill = action.refills ? " and refill" : "";
  switch (action.kind) {
    case Action::Kind::kRun: {
      std::string names;
      for (const auto& task : action.member->running) names += " " + NameOf(*task);
      return NameOf(*action.member) + " runs" + names;
    }
    case Action::Kind::kFail:
      return NameOf(*action.task) + " " + action.error->type();
    case Action::Kind::kInterrupt:
      return "interrupt " + NameOf(*action.task);
    case Action::Kind::kStopped:
      return NameOf(*action.task) + " stopped";
    case Action::Kind::kSetAside:
      return "set aside " + NameOf(*action.member) + refill;
    case Action::Kind::kDismiss:
      return "dismiss " + NameOf(*action.member) + refill;
    case Action::Kind::kRefill:
      return "refill " + NameOf(*action.member);
  }
  return "?";
}

std::string Simulation::Do(const std::string& event) {
  std::istringstream words(event);
  std::string verb, name, text;
  words >> verb >> name;
  try {
    Send(verb, name, words);
  } catch (const Error& error) {
    text = error.type();
  }
  actions = std::exchange(policy->actions(), {});
  for (const Action& action : actions) text += (text.empty() ? "" : ", ") + Describe(action);
  return text;
}

}  // namespace torch_deploy::internal
