#include "interpreter/host/pools/updates.h"

#include <algorithm>

#include "interpreter/host/pools/pool_core.h"
#include "interpreter/host/values/access.h"
#include "interpreter/host/values/codec.h"
#include "interpreter/host/values/require.h"
#include "interpreter/host/values/tensor_copies.h"

namespace torch_deploy::internal {
namespace {

constexpr const char* kCopy = "_torch_deploy_guest.calls.objects:copy";
// What a kept update costs beside its arguments.
constexpr size_t kBytesOfEntry = 512;

// Has an interpreter copy the tensors of a message, and returns its answer.
using CopyOnGpu = std::function<Message(Message)>;

// Replaces the memory that the caller can still write to with copies.
void Snapshot(Message& message, const CopyOnGpu& copy_on_gpu) {
  const bool is_from_cpp = HasValues(message);
  for (Tensor& tensor : message.tensors) {
    if (!is_from_cpp && Access::Flags(tensor) & TD_TENSOR_GIVEN) continue;
    tensor = IsOnCpu(tensor) ? CopyOnCpu(tensor, TD_TENSOR_GIVEN)
                             : copy_on_gpu(EncodeArguments({tensor})).tensors.at(0);
  }
}

void Snapshot(Message& message, const Target& target, const CallOptions& options) {
  Snapshot(message, [&](Message tensor) {
    const Target copy = Target::Named(target.binding->pool, kCopy);
    Routing routing;
    routing.deadline = options.deadline;
    const Tasks task = {
        copy.binding->pool->Submit(copy.WorkFor("control", std::move(tensor), options), routing)};
    WaitForAll(task);
    return task[0]->Result();
  });
}

size_t BytesOf(const Message& message) {
  size_t bytes = kBytesOfEntry + message.bytes.size();
  for (const Tensor& tensor : message.tensors) {
    bytes += tensor.numel() * tensor.dl_tensor().dtype.bits / 8;
  }
  return bytes;
}

// What a call may change: its target or, for a function, the first object among its arguments.
std::shared_ptr<Remote> ObjectOf(const Work& work) {
  if (work.request.target) return work.target;
  for (const auto& object : work.arguments.objects) {
    if (object->number && !object->client) return object;
  }
  return nullptr;
}

std::string NameOf(const Work& work, const std::string& given = {}) {
  const std::string& path = work.request.path;
  if (path.empty()) return '"' + (given.empty() ? "__call__" : given) + '"';
  return '"' + path.substr(path[0] == '.') + '"';
}

ReplayEntry EntryOf(const Work& work) {
  ReplayEntry entry;
  Message arguments = work.arguments;
  const std::shared_ptr<Remote> object = ObjectOf(work);
  if (object) entry.object = object;
  for (std::shared_ptr<Remote>& argument : arguments.objects) {
    if (argument == object) {
      argument = nullptr;  // Or the entry would keep its own object alive.
    } else {
      entry.arguments.push_back(argument);
    }
  }
  entry.repeat = [request = work.request, arguments](const Member& member, const auto& object) {
    Message whole = arguments;
    std::replace(whole.objects.begin(), whole.objects.end(), std::shared_ptr<Remote>(), object);
    member.interpreter->Repeat(request, whole);
  };
  return entry;
}

// An update that raised in every replica may have changed something first, the same in each.
ReplayEntry ExpectingFailure(ReplayEntry entry, const std::string& name) {
  entry.survives_restart = false;
  entry.repeat = [repeat = entry.repeat, name](const Member& member, const auto& object) {
    try {
      repeat(member, object);
    } catch (const Error& error) {
      if (error.kind() == Error::Kind::kPython) return;
      throw;
    }
    throw Error(Error::Kind::kSetup, "The update " + name +
                                         " raised in the other interpreters, and does not in a new"
                                         " one. Restart the pool.");
  };
  return entry;
}

void NoteGap(PoolCore& pool, const Work& work, Gap gap) {
  const std::shared_ptr<Remote> object = ObjectOf(work);
  if (!gap.survives_restart) {
    gap.cause += object ? " To start afresh, reload that object or restart the pool."
                        : " To start afresh, restart the pool.";
  }
  if (pool.history().NoteGap(object, gap) && pool.ReplacesByItself()) {
    pool.services().Warn(0, "This pool can no longer replace its interpreters. " + gap.cause);
  }
}

void KeepUpdate(PoolCore& pool, Work work, const std::string& name, bool has_raised = false) {
  work.request.operation = "update";
  work.request.settings = nullptr;
  const Message& arguments = work.arguments;
  std::string identity;
  if (arguments.tensors.empty() && arguments.objects.empty() && !has_raised) {
    identity = std::to_string(work.request.target) + work.request.path + ' ' + arguments.bytes;
  }
  ReplayEntry entry = has_raised ? ExpectingFailure(EntryOf(work), name) : EntryOf(work);
  if (pool.history().Keep(std::move(entry), BytesOf(arguments), std::move(identity))) return;
  const std::string remedy = ObjectOf(work)
                                 ? "Make such changes in the factory, and reload that object."
                                 : "Make such changes in the initializer of a new pool.";
  NoteGap(
      pool, work,
      {"A new interpreter would not be like the others: with " + name +
           ", the updates have come to over 64 MiB, which is more than the pool keeps. " + remedy,
       /*survives_restart=*/true});
}

// One call to every replica.
class Spreading {
 public:
  Spreading(const Target& target, Work work, Routing routing, Broadcast::Kind kind)
      : work(std::move(work)), pool_(*target.binding->pool), routing_(std::move(routing)) {
    pool_.CheckMayWait();
    this->work.request.shares_arguments = true;
    routing_.is_limited = false;
    routing_.is_broadcast = true;
    routing_.borrows_memory = HasUnowned(this->work.arguments);
    const std::shared_ptr<Remote> object = ObjectOf(this->work);
    std::set<uint64_t> changed = {this->work.request.target, object ? object->number : 0};
    ticket_ = pool_.sequencer().Begin({kind, std::move(changed)}, routing_.deadline);
  }

  // Calls `settle` once it is known what the call has done, also if the wait ends early. Nobody
  // joins between the call and that, unless `run` has failed.
  Tasks Run(const std::function<void()>& after_each, const std::function<void()>& settle) {
    const auto run = [&](const std::vector<int>& indexes) {
      Tasks tasks;
      for (const int index : indexes) {
        routing_.interpreter = index;
        tasks.emplace_back(pool_.Submit(work, routing_))->is_direct = true;
        all_.push_back(tasks.back());
        // Its own calls through the pool need an interpreter that it does not occupy.
        if (!ClientsOf(work).empty()) WaitUntilEnded(tasks);
      }
      tasks = WaitForPresent(std::move(tasks));
      for (const auto& task : tasks) by_index_[task->needs.interpreter] = task;
      for (const auto& task : tasks) {
        if (task->outcome().error && !HasRaised(*task)) task->Result();
      }
      if (after_each) after_each();
      return tasks;
    };
    try {
      pool_.history().Spread(PlacesOf(work), run, settle);
    } catch (...) {
      for (const auto& task : all_) task->Cancel();
      is_cut_short = true;
      if (Count([](Task&) { return true; })) settle();
      throw;
    }
    if (by_index_.empty()) throw Error(Error::Kind::kInterpreterLost, pool_.stats().failure);
    Tasks tasks;
    for (const auto& [index, task] : by_index_) tasks.push_back(task);
    WaitForAll(tasks);
    return tasks;
  }

  // Of the tasks that an interpreter has begun.
  size_t Count(bool (*holds)(Task&)) const {
    return std::count_if(all_.begin(), all_.end(),
                         [&](const auto& task) { return task->member && holds(*task); });
  }
  static bool HasRaised(Task& task) {
    return task.outcome().error && task.outcome().error->kind() == Error::Kind::kPython;
  }
  static bool HasReturned(Task& task) { return !task.outcome().error; }

  Work work;
  // By a deadline, Ctrl-C or the loss of an interpreter.
  bool is_cut_short = false;

 private:
  PoolCore& pool_;
  Routing routing_;
  std::shared_ptr<void> ticket_;
  Tasks all_;
  std::map<int, std::shared_ptr<Task>> by_index_;
};

bool HasHandle(const Message& arguments) {
  return std::any_of(arguments.objects.begin(), arguments.objects.end(),
                     [](const auto& object) { return object->member != nullptr; });
}

}  // namespace

Tasks CallAll(const Target& target, const Message& arguments, const CallOptions& options,
              const std::string& given_name) {
  PoolCore& pool = *target.binding->pool;
  if (HasHandle(arguments)) {
    Require(pool.size() == 1,
            "A call to every replica cannot take a handle, which lives in one interpreter.");
    const Tasks only = {target.Call(arguments, options)};
    WaitForAll(only);
    return only;
  }
  const bool warms_up = target.batch && target.batch->pad;
  Work work = target.WorkFor(warms_up ? "warm_up" : "call", arguments, options);
  work.request.settings = target.batch_settings;
  const std::string name = NameOf(work, given_name);
  Spreading call(target, std::move(work), target.RoutingFor(options), Broadcast::Kind::kCall);

  std::optional<Work> mutation;
  const auto snapshot_if_mutator = [&] {
    if (mutation || !call.Count([](Task& task) { return task.outcome().has_effect; })) return;
    Snapshot(mutation.emplace(call.work).arguments, target, options);
  };
  return call.Run(snapshot_if_mutator, [&] {
    const bool has_failed = call.is_cut_short || call.Count(Spreading::HasRaised);
    if (mutation && !has_failed) return KeepUpdate(pool, *mutation, name);
    if (!has_failed && !call.Count([](Task& task) { return task.outcome().is_none; })) return;
    NoteGap(pool, call.work,
            {"A new interpreter might not be like the others: the call_all of " + name +
             (has_failed ? " failed" : " returned nothing") +
             ", so it may have changed them. Make changes with update, which a new interpreter"
             " repeats. If the call changes nothing, have it return a value."});
  });
}

Tasks Update(const Target& target, const Message& arguments, const CallOptions& options,
             const std::string& given_name) {
  PoolCore& pool = *target.binding->pool;
  Require(!HasHandle(arguments), "An update cannot take a handle, which lives in one interpreter.");
  pool.CheckProcess();
  pool.CheckMayWait();
  Work work = target.WorkFor("update", arguments, options);
  Snapshot(work.arguments, target, options);
  const std::string name = NameOf(work, given_name);
  Spreading update(target, std::move(work), target.RoutingFor(options), Broadcast::Kind::kUpdate);
  return update.Run({}, [&] {
    const bool has_raised = update.Count(Spreading::HasRaised);
    const bool has_returned = update.Count(Spreading::HasReturned);
    if (update.is_cut_short || (has_raised && has_returned)) {
      NoteGap(pool, update.work,
              {"A new interpreter cannot be like the others: the update " + name +
               " succeeded in some of them and not in others."});
    } else if (has_raised || has_returned) {
      KeepUpdate(pool, update.work, name, has_raised);
    }
  });
}

void Initialize(const Target& target, const Message& arguments) {
  Spreading call(target, target.WorkFor("control", arguments), {}, Broadcast::Kind::kUpdate);
  call.Run({}, [&] { target.binding->pool->history().Keep(EntryOf(call.work)); });
}

void KeepLoneUpdate(PoolCore& pool, const Member& member, Work work) try {
  work.request.operation = "update";
  Snapshot(work.arguments, [&](const Message& tensor) {
    return member.interpreter->Repeat({"control", 0, kCopy}, tensor);
  });
  const auto lock = pool.history().Lock();
  KeepUpdate(pool, work, NameOf(work));
  // Others may have joined while it ran.
  for (const auto& other : pool.scheduler().SeatedMembers()) {
    if (other.get() == &member || !Includes(PlacesOf(work), other->index)) continue;
    other->interpreter->Post([other, work, self = pool.shared_from_this()] {
      try {
        other->interpreter->Repeat(work.request, work.arguments);
      } catch (const Error& error) {
        self->scheduler().SetAside(other, "could not repeat " + NameOf(work) + ": " + error.what());
      }
    });
  }
} catch (const Error& error) {
  NoteGap(pool, work, {"A new interpreter cannot repeat " + NameOf(work) + ": " + error.what()});
}

}  // namespace torch_deploy::internal
