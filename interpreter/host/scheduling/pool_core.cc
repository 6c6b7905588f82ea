#include "interpreter/host/scheduling/pool_core.h"

#include <unistd.h>

#include <algorithm>
#include <thread>

#include "interpreter/host/api/require.h"
#include "interpreter/host/interpreters/heap.h"
#include "interpreter/host/interpreters/process.h"
#include "interpreter/host/interpreters/process_state.h"
#include "interpreter/loader/libc_overrides/environment.h"

namespace torch_deploy::internal {
namespace {

void CheckOptions(const PoolOptions& options) {
  if (options.interpreters < 1) {
    Refuse("interpreters must be at least 1, and is " + std::to_string(options.interpreters));
  }
  Require(options.intra_op_threads >= 0, "intra_op_threads must not be negative");
  Require(options.cuda_connections >= 0 && options.cuda_connections <= 32,
          "cuda_connections must be between 1 and 32, or 0 to leave it to CUDA");
}

bool MayUseGpu(const PoolOptions& options) {
  const auto& devices = options.devices;
  return devices.empty() ||
         std::any_of(devices.begin(), devices.end(), [](auto& name) { return name != "cpu"; });
}

// A job on another thread, which its waiter may give up on.
struct Errand {
  void Run(const std::function<void()>& job) {
    try {
      job();
    } catch (const Error& thrown) {
      error = thrown;
    } catch (const std::exception& thrown) {
      error = Error(Error::Kind::kSetup, thrown.what());
    }
    RunAll(done.Set());
  }

  Latch done;
  std::optional<Error> error;
};

std::optional<Error> FirstError(const std::vector<std::shared_ptr<Errand>>& errands) {
  std::optional<Error> first;
  for (const auto& errand : errands) {
    errand->done.WaitUntil();
    if (!first) first = errand->error;
  }
  return first;
}

bool Fits(Interpreter& recycled, const Layout& layout, const HostState& host) {
  const auto errand = std::make_shared<Errand>();
  recycled.Post([&recycled, errand, layout, variables = host.variables()] {
    errand->Run([&] { recycled.CheckFits(layout, variables); });
  });
  return !FirstError({errand});
}

void Nothing(Interpreter&, int) {}
void TrimMemory(Interpreter& interpreter, int) {
  interpreter.CallGuest("replicas.memory:trim_memory");
}

}  // namespace

PoolCore::PoolCore(std::vector<Interpreter*> interpreters, const PoolOptions& options)
    : process_(getpid()),
      interpreters_(std::move(interpreters)),
      scheduler_(std::make_shared<Scheduler>(interpreters_, options.queue_limit)),
      services_(std::make_shared<GuestServices>(options.log_sink)) {}

std::shared_ptr<PoolCore> PoolCore::Open(const PoolOptions& options,
                                         std::vector<std::string> python_flags) {
  CheckOptions(options);
  const auto host = std::make_shared<const HostState>();
  const Layout layout(options, std::move(python_flags));
  const auto fits = [&](Interpreter& recycled) { return Fits(recycled, layout, *host); };
  const std::shared_ptr<PoolCore> pool(
      new PoolCore(TakeInterpreters(layout, options.interpreters, fits), options));
  pool->SetUpEach([host, layout, services = pool->services_](Interpreter& interpreter, int index) {
    host->GiveToThisThread();
    if (!interpreter.guest().has_started()) ReserveHeap();
    interpreter.EnsureStarted(StopInterpretersAtExit);
    interpreter.CallGuest("boot.process_state:inherit_process_state", {SharesDirectory()});
    interpreter.BeginSession(layout);
    interpreter.guest().Attach(services, index);
  });
  pool->SetUpEach([options](Interpreter& interpreter, int index) {
    // CUDA reads it as it starts, which is when a session chooses its device.
    std::optional<loader::TemporaryVariable> connections;
    if (options.cuda_connections && MayUseGpu(options)) {
      connections.emplace("CUDA_DEVICE_MAX_CONNECTIONS",
                          std::to_string(options.cuda_connections).c_str());
    }
    const auto& devices = options.devices;
    interpreter.CallGuest(
        "boot.session:open_session",
        {index, devices.empty() ? "" : devices[index % devices.size()], options.intra_op_threads,
         options.inference_mode, options.log_sink != nullptr, options.cudnn_attention,
         options.save_memory});
  });
  return pool;
}

void PoolCore::SetUpEach(const Job& step) {
  std::optional<Error> error;
  try {
    error = OnEach(step);
  } catch (...) {
    BeginClose();
    throw;
  }
  StopInterpretersAtExit();  // CUDA may have added its own by now.
  if (!error) return;
  Close();
  throw Error(Error::Kind::kSetup, error->message());
}

std::optional<Error> PoolCore::OnEach(const Job& job) {
  std::vector<std::shared_ptr<Errand>> awaited;
  for (int index = 0; index < size(); ++index) {
    const auto errand = std::make_shared<Errand>();
    const auto run = [job, errand, index, interpreter = interpreters_[index]] {
      errand->Run([&] { job(*interpreter, index); });
    };
    if (scheduler_->Post(index, run)) awaited.push_back(errand);
  }
  return FirstError(awaited);
}

std::vector<Message> PoolCore::Inspect(const std::string& function, const Message& arguments) {
  CheckProcess();
  if (is_closing_) throw Error(Error::Kind::kClosed, "The pool is closed.");
  const auto answers = std::make_shared<std::vector<Message>>(size());
  std::vector<std::shared_ptr<Errand>> errands;
  for (int index = 0; index < size(); ++index) {
    RunAside([=, interpreter = interpreters_[index],
              errand = errands.emplace_back(std::make_shared<Errand>())] {
      errand->Run([&] { (*answers)[index] = interpreter->Inspect(function, arguments); });
    });
  }
  const std::optional<Error> error = FirstError(errands);
  if (error) throw is_closing_ ? Error(Error::Kind::kClosed, "The pool is closed.") : *error;
  return *answers;
}

std::shared_ptr<Task> PoolCore::Submit(Work work, Routing routing) {
  CheckProcess();
  const auto follow = [&](const Remote& object) {
    Require(object.pool.get() == this, "The arguments hold a handle that belongs to another pool.");
    if (!routing.subject) routing.subject = object.number;
    if (object.interpreter == kAnyInterpreter) return;
    if (routing.interpreter != kAnyInterpreter && routing.interpreter != object.interpreter) {
      Refuse("The call must run in interpreter " + std::to_string(routing.interpreter) +
             ", but its arguments hold a handle that lives in interpreter " +
             std::to_string(object.interpreter) + ".");
    }
    routing.interpreter = object.interpreter;
    if (!routing.under && object.hold && !object.hold->has_ended) routing.under = object.hold;
  };
  if (work.target) follow(*work.target);
  for (const auto& object : work.arguments.objects) follow(*object);
  work.request.is_for_any_replica = routing.interpreter == kAnyInterpreter && size() > 1;
  const auto task = std::make_shared<Task>(shared_from_this(), std::move(work), std::move(routing));
  scheduler_->Submit(task);
  return task;
}

void PoolCore::Drop(uint64_t number, int where) {
  for (int index = 0; index < size() && !is_retired_; ++index) {
    // Replicas may be large, so they are worth a garbage collection.
    if (where == kAnyInterpreter || where == index) {
      interpreters_[index]->Drop(number, /*collects=*/where == kAnyInterpreter);
    }
  }
}

void PoolCore::DropStream(uint64_t number, int index) {
  if (is_retired_) return;
  Interpreter* interpreter = interpreters_[index];
  interpreter->Post([=] { interpreter->DropNow({number}, /*collects=*/false); });
}

void PoolCore::Settle() {
  if (is_closing_ || scheduler_->IsOwnThread() || IsExiting()) return;
  // A shared storage is freed by its owner, once the last borrower has let go.
  OnEach(Nothing);
  OnEach(Nothing);
  OnEach(TrimMemory);
}

void PoolCore::BeginClose() {
  if (!IsInOwnProcess() || IsExiting() || is_closing_.exchange(true)) return;
  scheduler_->RefuseNewTasks();
  RunAside([self = shared_from_this()] {
    try {
      self->Retire();
    } catch (const Error&) {  // The process has begun to exit meanwhile.
    }
    self->services_->Close();
    RunAll(self->closed_.Set());
  });
}

void PoolCore::Close() try {
  BeginClose();
  // A callback that drops the last reference cannot wait for its own thread.
  if (IsInOwnProcess() && !IsExiting() && !scheduler_->IsOwnThread()) closed_.WaitUntil();
} catch (const Error&) {  // The process has begun to exit meanwhile.
}

void PoolCore::Abandon() {
  if (!IsInOwnProcess() || is_retired_) return;
  BeginClose();
  for (Interpreter* interpreter : interpreters_) interpreter->Abandon();
  RunAside([self = shared_from_this()] {
    std::this_thread::sleep_for(std::chrono::seconds(1));
    RunAll(self->closed_.Set());
  });
}

// An interpreter whose interrupted call has not stopped yet does all this when it has.
void PoolCore::Retire() {
  scheduler_->Drain();
  if (IsExiting()) return;
  const auto is_clean = std::make_shared<std::vector<char>>(size());
  OnEach([is_clean](Interpreter& interpreter, int index) {
    const EndOfProcess end;
    interpreter.EndSession();
    interpreter.guest().Attach(nullptr, 0);
    CheckNeverLackedDescriptors();
    (*is_clean)[index] = true;
  });
  is_retired_ = true;
  OnEach(Nothing);
  OnEach(Nothing);
  OnEach([is_clean](Interpreter& interpreter, int index) {
    if (!(*is_clean)[index]) return;
    TrimMemory(interpreter, index);
    RecycleInterpreter(&interpreter);
  });
}

bool PoolCore::HasFound(const std::string& name) {
  CheckProcess();
  const std::lock_guard lock(names_mutex_);
  return !is_closing_ && found_names_.count(name);
}

void PoolCore::NoteFound(const std::string& name) {
  const std::lock_guard lock(names_mutex_);
  found_names_.insert(name);
}

void PoolCore::CheckIndex(int index) const {
  if (index >= 0 && index < size()) return;
  Refuse("There is no interpreter " + std::to_string(index) + " in a pool of " +
         std::to_string(size()) + ".");
}

bool PoolCore::IsInOwnProcess() const { return getpid() == process_; }

void PoolCore::CheckProcess() const {
  if (IsInOwnProcess()) return;
  throw Error(Error::Kind::kClosed,
              "The pool belongs to the parent of this forked process. Open pools after the fork.");
}

void PoolCore::CheckMayWait() const {
  if (!scheduler_->IsOwnThread()) return;
  throw Error(Error::Kind::kInvalidArgument,
              "A callback cannot wait for its own pool. Use call_async and then.");
}

}  // namespace torch_deploy::internal
