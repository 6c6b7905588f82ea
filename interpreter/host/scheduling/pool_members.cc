// How interpreters enter and leave a pool: as it opens, in a resize, and in place of a stuck one.
#include <unistd.h>

#include <algorithm>

#include "interpreter/host/api/require.h"
#include "interpreter/host/interpreters/heap.h"
#include "interpreter/host/interpreters/process.h"
#include "interpreter/host/interpreters/process_state.h"
#include "interpreter/host/scheduling/errand.h"
#include "interpreter/host/scheduling/pool_core.h"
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

struct PoolCore::Setup : std::enable_shared_from_this<Setup> {
  Setup(const PoolOptions& given, std::vector<std::string> python_flags)
      : options(given), has_log_sink(given.log_sink), layout(given, std::move(python_flags)) {
    options.log_sink = nullptr;
  }

  std::vector<Interpreter*> Take(size_t count) const {
    return TakeInterpreters(layout, count, [this](Interpreter& recycled) {
      const auto errand = std::make_shared<Errand>();
      recycled.Post([&recycled, errand, self = shared_from_this()] {
        errand->Run([&] { recycled.CheckFits(self->layout, self->host.variables()); });
      });
      return !FirstError({errand});
    });
  }

  void Enter(const Member& member, const std::shared_ptr<GuestServices>& services) const {
    Interpreter& interpreter = *member.interpreter;
    own_services = services.get();
    host.GiveToThisThread();
    if (!interpreter.guest().has_started()) ReserveHeap();
    interpreter.EnsureStarted(StopInterpretersAtExit);
    interpreter.CallGuest("boot.process_state:inherit_process_state", {SharesDirectory()});
    interpreter.BeginSession(layout);
    interpreter.guest().Attach(services, member.index);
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
  const auto setup = std::make_shared<Setup>(options, std::move(python_flags));
  Members members;
  for (Interpreter* interpreter : setup->Take(options.interpreters)) {
    members.push_back(std::make_shared<Member>(interpreter, members.size()));
  }
  const std::shared_ptr<PoolCore> pool(new PoolCore(members, options));
  pool->setup_ = setup;
  pool->services_->wake_loop = [weak = pool->weak_from_this()](int index, uint64_t serial) {
    if (const auto pool = weak.lock()) pool->scheduler_->WakeLoop(pool, index, serial);
  };
  pool->SetUpEach(
      [setup, services = pool->services_](Member& member) { setup->Enter(member, services); });
  pool->SetUpEach([setup](Member& member) { setup->OpenSession(member); });
  return pool;
}

void PoolCore::SetUpEach(const Job& step) {
  std::optional<Error> error;
  try {
    error = OnEach(scheduler_->AllMembers(), step);
  } catch (...) {
    BeginClose();
    throw;
  }
  StopInterpretersAtExit();  // CUDA may have added its own by now.
  if (!error) return;
  Close();
  throw Error(Error::Kind::kSetup, error->message());
}

void PoolCore::Resize(int size) {
  CheckProcess();
  CheckMayWait();
  CheckSize(size);
  const std::shared_ptr<void> turn = TakeTurn(is_resizing_);
  const int old_size = this->size();
  Errands errands;
  for (const int index : scheduler_->OpenSeats(size)) {
    RunAside([self = shared_from_this(), index,
              errand = errands.emplace_back(std::make_shared<Errand>())] {
      errand->Run([&] { self->Fill(index); });
    });
  }
  const std::optional<Error> error = FirstError(errands);
  if (const int kept = error ? old_size : size; kept < this->size()) {
    const Members leaving = scheduler_->CloseSeats(kept);
    history_.ForgetInterpretersFrom(kept);
    Dismiss(leaving);
  }
  CheckOpen();
  if (error) throw *error;
}

void PoolCore::Replace(const std::shared_ptr<Member>& member) try {
  services_->Warn(member->index, member->departure->message());
  const bool has_room = ++stuck_count_ <= kMostStuck;
  member->interpreter->Post([self = shared_from_this()] { --self->stuck_count_; });
  Dismiss({member});
  if (has_room) return Fill(member->index);
  scheduler_->Lose(member->index, "it is stuck, and " + std::to_string(kMostStuck) +
                                      " others still are, which is the limit for replacements."
                                      " Restart the process.");
} catch (const Error& error) {
  if (IsExiting() || is_closing_) return;
  services_->Warn(member->index, std::string("It has no replacement: ") + error.what());
}

void PoolCore::Fill(int index) try {
  const std::shared_ptr<const Setup> setup = std::atomic_load(&setup_);
  if (!setup) return;
  const Members newcomer = {std::make_shared<Member>(setup->Take(1)[0], index)};
  const auto has_joined = std::make_shared<bool>();
  const auto join = [=, self = shared_from_this()](Member& member) {
    setup->Enter(member, self->services_);
    setup->OpenSession(member);
    StopInterpretersAtExit();
    *has_joined = self->history_.Join(newcomer[0]);
  };
  const std::optional<Error> error = OnEach(newcomer, join);
  if (!*has_joined) Dismiss(newcomer);
  if (error) throw *error;
} catch (const Error& error) {
  scheduler_->Lose(index, std::string("a new one failed with ") + error.what());
  throw;
}

void PoolCore::Dismiss(const Members& members) {
  OnEach(members, [](Member& member) {
    const EndOfProcess end;
    member.has_left = true;
    own_services = nullptr;
    member.interpreter->EndSession();
    member.interpreter->guest().Attach(nullptr, 0);
    CheckNeverLackedDescriptors();
    member.is_reusable = true;
  });
  TrimMemory(members);
  OnEach(members, [](Member& member) {
    if (member.is_reusable) RecycleInterpreter(member.interpreter);
  });
}

bool PoolCore::IsOwnThread() const { return own_services == services_.get(); }

}  // namespace torch_deploy::internal
