// How interpreters enter and leave a pool: as it opens, in a resize or a restart, and one for
// another.
#include <algorithm>

#include "interpreter/host/interpreters/crash_report.h"
#include "interpreter/host/interpreters/process.h"
#include "interpreter/host/interpreters/process_state.h"
#include "interpreter/host/pools/likeness.h"
#include "interpreter/host/pools/pool_core.h"
#include "interpreter/host/scheduling/job.h"
#include "interpreter/host/values/require.h"
#include "interpreter/loader/libc_overrides/environment.h"

namespace torch_deploy::internal {
namespace {

// Each keeps its memory for as long as it is stuck.
constexpr int kMostStuck = 16;

// On an interpreter's thread: those of the pool that it is in.
thread_local const GuestServices* own_services;

void CheckSize(int size) {
  if (size < 1) Refuse("interpreters must be at least 1, and is " + std::to_string(size));
}

void CheckOptions(const PoolOptions& options) {
  CheckSize(options.interpreters);
  Require(options.intra_op_threads >= 0, "intra_op_threads must not be negative");
  Require(options.cuda_connections >= 0 && options.cuda_connections <= 32,
          "cuda_connections must be between 1 and 32, or 0 to leave it to CUDA");
  Require(options.max_tasks_per_child != uint64_t{0}, "max_tasks_per_child must be at least 1");
  const auto& stuck_after = options.stuck_after;
  Require(!stuck_after || (stuck_after->count() > 0 && *stuck_after <= std::chrono::hours(24)),
          "stuck_after must be more than 0, and a day at most");
}

bool MayUseGpu(const PoolOptions& options) {
  const auto& devices = options.devices;
  return devices.empty() ||
         std::any_of(devices.begin(), devices.end(), [](auto& name) { return name != "cpu"; });
}

}  // namespace

struct PoolCore::Setup {
  Setup(const PoolOptions& given, std::vector<std::string> python_flags)
      : options(given), has_log_sink(given.log_sink), layout(given, std::move(python_flags)) {
    options.log_sink = nullptr;
  }

  void Enter(Member& member, PoolCore& pool) const {
    Interpreter& interpreter = *member.interpreter;
    own_services = pool.services_.get();
    interpreter.OnKilled([member = member.shared_from_this(),
                          scheduler = pool.scheduler_](const std::string& cause) {
      scheduler->SetAside(member, "has ended, with its handles, streams and leases: " + cause);
    });
    host.GiveToThisThread();
    interpreter.Start();
    interpreter.guest().Attach(pool.services_, member.index);
    pool.clients_.Enter(member);
    interpreter.CallGuest("calls.objects:set_member_id", {member.id});
    if (member.generation > 0) interpreter.CallGuest("calls.sources:ignore_bytecode");
    if (options.stuck_after) {
      interpreter.CallGuest("calls.interruption:hurry", {Seconds(*options.stuck_after)});
    }
  }

  void OpenSession(const Member& member) const {
    // CUDA reads it as it starts, which is when a session chooses its device.
    std::optional<loader::TemporaryVariable> connections;
    if (options.cuda_connections && MayUseGpu(options)) {
      connections.emplace("CUDA_DEVICE_MAX_CONNECTIONS",
                          std::to_string(options.cuda_connections).c_str());
    }
    const auto& devices = options.devices;
    member.interpreter->CallGuest(
        "boot.session:open_session",
        {member.index, devices.empty() ? "" : devices[member.index % devices.size()],
         options.intra_op_threads, options.inference_mode, has_log_sink, options.cudnn_attention,
         options.save_memory});
  }

  PoolOptions options;
  const bool has_log_sink;
  const HostState host;
  const Layout layout;
};

std::shared_ptr<PoolCore> PoolCore::Open(const PoolOptions& options,
                                         std::vector<std::string> python_flags) {
  CheckOptions(options);
  if (const std::string* report = CrashReport()) throw Error(Error::Kind::kBroken, *report);
  const auto setup = std::make_shared<Setup>(options, std::move(python_flags));
  Members members;
  for (Interpreter* interpreter : StartInterpreters(setup->layout, options.interpreters)) {
    members.push_back(
        std::make_shared<Member>(interpreter, Remote::NewNumber(), members.size(), 0));
  }
  const std::shared_ptr<PoolCore> pool(new PoolCore(members, options));
  pool->setup_ = setup;
  pool->scheduler_->BelongTo(pool);
  pool->Register();
  pool->services_->wake_loop = [weak = pool->weak_from_this()](int index, uint64_t serial) {
    if (const auto pool = weak.lock()) pool->scheduler_->WakeLoop(index, serial);
  };
  pool->services_->ask_clients = [weak = pool->weak_from_this()](auto& key, Message message) {
    const auto pool = weak.lock();
    return pool ? pool->clients_.Ask(key, std::move(message)) : std::nullopt;
  };
  pool->SetUpEach([=](Member& member) { setup->Enter(member, *pool); });
  pool->SetUpEach([setup](Member& member) { setup->OpenSession(member); });
  return pool;
}

void PoolCore::SetUpEach(const Step& step) {
  std::optional<Error> error;
  try {
    error = OnEach(Living(), step);
  } catch (...) {
    BeginClose();
    throw;
  }
  StopInterpretersAtExit();  // CUDA may have added its own by now.
  if (!error) return;
  Close();
  throw Error(Error::Kind::kSetup, error->message());
}

Members PoolCore::NewMembers(const Setup& setup, int first, int count, int generation) {
  Members members;
  for (Interpreter* interpreter : StartInterpreters(setup.layout, count)) {
    members.push_back(std::make_shared<Member>(interpreter, Remote::NewNumber(),
                                               first + members.size(), generation));
  }
  const std::lock_guard lock(living_mutex_);
  living_.insert(members.begin(), members.end());
  return members;
}

Members PoolCore::Living() {
  const std::lock_guard lock(living_mutex_);
  return {living_.begin(), living_.end()};
}

void PoolCore::Resize(int size) {
  CheckProcess();
  CheckMayWait();
  CheckSize(size);
  const std::shared_ptr<void> changing = AcquireFlag(is_changing_);
  const int old_size = this->size();
  for (int index = old_size; index < size; ++index) history_.CheckNoGap(index, false);
  for (const auto& object : history_.Objects()) {
    Require(object->places.empty() || object->places[0] < size,
            "An object lives only in the interpreters that would leave. Close it first.");
  }
  Jobs jobs;
  for (const int index : scheduler_->OpenSeats(size)) {
    jobs.push_back(
        StartJob([self = shared_from_this(), index, generation = scheduler_->generation()] {
          self->Fill(index, generation, /*is_replacement=*/false);
        }));
  }
  const std::optional<Error> error = FirstError(jobs);
  if (const int kept = error ? old_size : size; kept < this->size()) {
    EndAll(scheduler_->CloseSeats(kept));
  }
  CheckOpen();
  if (error) throw *error;
}

void PoolCore::Restart() {
  CheckProcess();
  CheckMayWait();
  const std::shared_ptr<void> changing = AcquireFlag(is_changing_);
  const std::shared_ptr<const Setup> setup = std::atomic_load(&setup_);
  CheckOpen();
  if (auto error = services_->WhyPoisoned()) throw *error;
  for (int index = 0; index < size(); ++index) history_.CheckNoGap(index, true);

  const Members members = NewMembers(*setup, 0, size(), ++last_generation_);
  const auto cursors = std::make_shared<std::vector<History::Cursor>>();
  for (const auto& member : members) cursors->push_back({member, /*is_for_restart=*/true});
  const auto self = shared_from_this();
  const auto on_each = [&](const Step& step) {
    const std::optional<Error> error = OnEach(members, step);
    CheckOpen();
    if (error) throw *error;
  };
  const Step catch_up = [=](Member& member) { self->history_.CatchUp((*cursors)[member.index]); };
  try {
    on_each([=](Member& member) { setup->Enter(member, *self); });
    on_each([=](Member& member) { setup->OpenSession(member); });
    StopInterpretersAtExit();
    on_each(catch_up);
    on_each([modules = names_.ModulesInUse()](Member& member) {
      member.interpreter->CallGuest("calls.sources:import_if_present", {modules});
    });
    // A broadcast that is under way belongs to the old interpreters, so it must end first.
    const std::shared_ptr<void> ticket = sequencer_.Begin({Broadcast::Kind::kRestart});
    std::vector<History::Cursor*> all;
    for (History::Cursor& cursor : *cursors) all.push_back(&cursor);
    const auto reseat = [&] {
      scheduler_->Reseat(members);
      history_.NoteRestart();
      names_.ForgetFound();
    };
    while (!history_.IfCaughtUp(all, reseat)) on_each(catch_up);
  } catch (...) {
    for (const auto& member : members) member->has_left = true;
    EndAll(members);
    throw;
  }
}

void PoolCore::SetAside(const std::shared_ptr<Member>& member, bool refills) {
  services_->Warn(member->index, member->departure->message());
  clients_.Leave(*member);
  const bool has_room = ++stuck_count_ <= kMostStuck;
  member->interpreter->Post([self = shared_from_this()] { --self->stuck_count_; });
  RunAside([self = shared_from_this(), member] { self->Dismiss(member, /*refills=*/false); });
  if (!refills) return;
  if (has_room) return Refill(*member);
  scheduler_->Lose(
      member->index, member->generation,
      "it is stuck, and " + std::to_string(kMostStuck) +
          " others still are, which is the most that a pool replaces. Restart the process.");
}

void PoolCore::Dismiss(const std::shared_ptr<Member>& member, bool refills) {
  // As with a worker process, its files and locks are free before the next one starts.
  try {
    EndAll({member});
  } catch (const Error&) {  // The process is on its way out.
  }
  if (refills) Refill(*member);
}

void PoolCore::Refill(const Member& old) try {
  Fill(old.index, old.generation, /*is_replacement=*/true);
} catch (const Error& error) {
  if (IsExiting() || is_closing_ || old.generation != scheduler_->generation()) return;
  services_->Warn(old.index, "Interpreter " + std::to_string(old.index) +
                                 " has no replacement: " + error.what());
}

void PoolCore::Fill(int index, int generation, bool is_replacement) {
  const std::shared_ptr<const Setup> setup = std::atomic_load(&setup_);
  if (!setup) return;
  Members newcomer;
  try {
    history_.CheckNoGap(index, false);
    newcomer = NewMembers(*setup, index, 1, generation);
    if (Join(newcomer[0], setup, is_replacement)) return;
  } catch (const Error& error) {
    scheduler_->Lose(index, generation, std::string("a new one failed with ") + error.what(),
                     newcomer.empty() ? nullptr : newcomer[0].get());
    EndAll(newcomer);
    throw;
  }
  EndAll(newcomer);
}

bool PoolCore::Join(const std::shared_ptr<Member>& newcomer,
                    const std::shared_ptr<const Setup>& setup, bool is_replacement) {
  const auto is_seated = std::make_shared<bool>();
  const auto join = [=, self = shared_from_this()](Member& member) {
    setup->Enter(member, *self);
    setup->OpenSession(member);
    StopInterpretersAtExit();
    History::Cursor cursor{newcomer};
    const auto seat = [&] { *is_seated = self->scheduler_->Admit(newcomer); };
    while (!self->history_.IfCaughtUp({&cursor}, seat)) self->history_.CatchUp(cursor);
  };
  if (const std::optional<Error> error = OnEach({newcomer}, join)) throw *error;
  if (!*is_seated) return false;

  std::optional<std::shared_ptr<void>> ticket;
  while (newcomer->generation == scheduler_->generation()) {
    const Members peers = scheduler_->Peers();
    const Remotes objects = history_.Objects();
    // With no replicas, a replacement takes the code on disk, as a process pool's worker does.
    const std::optional<std::string> how =
        is_replacement && objects.empty() ? std::nullopt : FindDifference(newcomer, peers, objects);
    if (!how && scheduler_->Confirm(*newcomer, !peers.empty())) break;
    if (how && ticket) {
      throw Error(Error::Kind::kSetup, "A new interpreter would not be like the others: " + *how);
    }
    // An update may have reached only some of them. Look again while none is under way.
    if (how) ticket = sequencer_.Begin({Broadcast::Kind::kCall});
  }
  return true;
}

void PoolCore::EndAll(const Members& members) {
  OnEach(members, [self = shared_from_this()](Member& member) {
    member.has_left = true;
    self->clients_.Leave(member);
    const std::optional<std::string> why_kept = member.interpreter->End();
    own_services = nullptr;
    if (why_kept) {
      ++self->kept_count_;
      self->services_->Warn(member.index, "Interpreter " + std::to_string(member.index) +
                                              " could not end, and keeps its memory: " + *why_kept);
    }
    const std::lock_guard lock(self->living_mutex_);
    self->living_.erase(member.shared_from_this());
  });
}

bool PoolCore::IsOwnThread() const { return own_services == services_.get(); }

}  // namespace torch_deploy::internal
