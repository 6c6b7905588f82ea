#include "interpreter/host/scheduling/pool_core.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <future>

#include "interpreter/host/api/require.h"
#include "interpreter/host/interpreters/heap.h"
#include "interpreter/host/interpreters/process.h"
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

}  // namespace

PoolCore::PoolCore(std::vector<Interpreter*> interpreters, const PoolOptions& options)
    : process_(getpid()),
      interpreters_(std::move(interpreters)),
      scheduler_(std::make_shared<Scheduler>(interpreters_, options.queue_limit)),
      services_(std::make_shared<GuestServices>(options.log_sink)) {}

std::shared_ptr<PoolCore> PoolCore::Open(const PoolOptions& options) {
  CheckOptions(options);
  const std::shared_ptr<PoolCore> pool(
      new PoolCore(TakeInterpreters(Layout(options), options.interpreters), options));
  pool->SetUpEach([&](Interpreter& interpreter, int index) {
    if (!interpreter.guest().has_started()) ReserveHeap();
    interpreter.EnsureStarted(StopInterpretersAtExit);
    interpreter.guest().Attach(pool->services_, index);
  });
  // CUDA reads it as it starts, which is when a session chooses its device.
  std::optional<loader::TemporaryVariable> connections;
  if (options.cuda_connections && MayUseGpu(options)) {
    connections.emplace("CUDA_DEVICE_MAX_CONNECTIONS",
                        std::to_string(options.cuda_connections).c_str());
  }
  pool->SetUpEach([&](Interpreter& interpreter, int index) {
    const auto& devices = options.devices;
    interpreter.CallSession(
        "open_session",
        {index, devices.empty() ? "" : devices[index % devices.size()], options.intra_op_threads,
         options.inference_mode, options.log_sink != nullptr, options.cudnn_attention,
         options.save_memory});
  });
  return pool;
}

void PoolCore::SetUpEach(std::function<void(Interpreter&, int)> step) {
  const auto errors = OnEach(std::move(step));
  StopInterpretersAtExit();  // CUDA may have added its own by now.
  for (const std::optional<Error>& error : errors) {
    if (!error) continue;
    Close();
    throw Error(Error::Kind::kSetup, error->message());
  }
}

std::vector<std::optional<Error>> PoolCore::OnEach(std::function<void(Interpreter&, int)> job) {
  std::vector<std::future<std::optional<Error>>> pending;
  for (int index = 0; index < size(); ++index) {
    const auto promise = std::make_shared<std::promise<std::optional<Error>>>();
    pending.push_back(promise->get_future());
    interpreters_[index]->Post([job, promise, index, interpreter = interpreters_[index]] {
      try {
        job(*interpreter, index);
        promise->set_value(std::nullopt);
      } catch (const Error& error) {
        promise->set_value(error);
      } catch (const std::exception& error) {
        promise->set_value(Error(Error::Kind::kSetup, error.what()));
      }
    });
  }
  std::vector<std::optional<Error>> errors;
  for (auto& future : pending) {
    while (future.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
      if (MustStopWaiting()) throw Error(Error::Kind::kClosed, "The process is exiting.");
    }
    errors.push_back(future.get());
  }
  return errors;
}

std::shared_ptr<Task> PoolCore::Submit(Work work, Routing routing) {
  CheckProcess();
  const auto follow = [&](const Remote& object) {
    Require(object.pool.get() == this, "The arguments hold a handle that belongs to another pool.");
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
  const auto task = std::make_shared<Task>(shared_from_this(), std::move(work), std::move(routing));
  scheduler_->Submit(task);
  return task;
}

void PoolCore::Drop(uint64_t number, int where) {
  for (int index = 0; index < size() && !is_retired_; ++index) {
    if (where != kAnyInterpreter && where != index) continue;
    // Replicas are large and rare, so they are worth a garbage collection.
    const char* function = where == kAnyInterpreter ? "drop_and_free" : "drop";
    interpreters_[index]->Post([interpreter = interpreters_[index], function, number] {
      try {
        interpreter->CallSession(function, {number});
      } catch (const Error& error) {
        fprintf(stderr, "torch_deploy: %s\n", error.what());
      }
    });
  }
}

void PoolCore::Settle() {
  if (is_retired_ || scheduler_->IsOwnThread() || IsExiting()) return;
  // A shared storage is freed by its owner, once the last borrower has let go.
  OnEach([](Interpreter&, int) {});
  OnEach([](Interpreter&, int) {});
  OnEach([](Interpreter& interpreter, int) { interpreter.CallSession("trim_memory"); });
}

void PoolCore::Close() {
  if (!IsInOwnProcess() || IsExiting() || is_retired_) return;
  if (scheduler_->IsOwnThread()) {  // as when a callback drops the last reference
    return std::thread([self = shared_from_this()] { self->Close(); }).detach();
  }
  const std::lock_guard lock(close_mutex_);
  if (is_retired_) return;
  scheduler_->Drain();
  try {
    if (!IsExiting()) Retire();
  } catch (const Error&) {  // The process has begun to exit meanwhile.
  }
}

void PoolCore::Retire() {
  const auto errors = OnEach([](Interpreter& interpreter, int) {
    interpreter.CallSession("close_session");
    interpreter.guest().Attach(nullptr, 0);
  });
  Settle();
  is_retired_ = true;
  for (int index = 0; index < size(); ++index) {
    if (!errors[index]) RecycleInterpreter(interpreters_[index]);
  }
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
