#include "interpreter/host/interpreters/interpreter.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <system_error>
#include <thread>

#include "interpreter/host/interpreters/crash_report.h"
#include "interpreter/host/interpreters/heap.h"
#include "interpreter/host/interpreters/polling.h"
#include "interpreter/host/interpreters/process.h"
#include "interpreter/host/interpreters/process_state.h"
#include "interpreter/host/values/codec.h"
#include "interpreter/loader/ending/threads.h"
#include "interpreter/loader/libc_overrides/signals.h"

namespace torch_deploy::internal {
namespace {

thread_local Interpreter* current;

List AsBytes(const std::vector<std::string>& paths) {
  List list;
  for (const std::string& path : paths) list.emplace_back(Bytes{path});
  return list;
}

Message ResultOf(std::vector<Reply> replies) {
  if (replies[0].outcome.error) throw *replies[0].outcome.error;
  return std::move(replies[0].outcome.result);
}

// Python expects a main thread's stack. Under `ulimit -s unlimited`, a new thread gets 2 MiB.
void StartThread(void* (*function)(void*), void* argument) {
  constexpr size_t kSmallestStack = 8 << 20;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  size_t size = 0;
  pthread_attr_getstacksize(&attributes, &size);
  pthread_attr_setstacksize(&attributes, std::max(size, kSmallestStack));
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_t thread;
  const int error = pthread_create(&thread, &attributes, function, argument);
  pthread_attr_destroy(&attributes);
  if (error == 0) return;
  throw Error(Error::Kind::kSetup,
              "Cannot start a thread: " + std::generic_category().message(error));
}

}  // namespace

Interpreter::Interpreter(Layout layout)
    : layout_(std::move(layout)),
      process_(ThisProcess()),
      guest_([this](std::function<void()> job) { Post(std::move(job)); },
             [this] { OnReleased(); }) {
  SpinBeforeSleeping(mutex_);
  StartThread([](void* self) -> void* { return static_cast<Interpreter*>(self)->Run(), nullptr; },
              this);
}

void Interpreter::OnReleased() {
  const std::lock_guard lock(mutex_);
  has_released_ = true;
  changed_.notify_all();
}

Interpreter* Interpreter::Current() { return current; }

void Interpreter::Post(std::function<void()> job) {
  if (ThisProcess() != process_) return;  // A forked child has no such thread.
  {
    const std::lock_guard lock(mutex_);
    if (!has_thread_) return RunAside(std::move(job));
    jobs_.push_back(std::move(job));
    has_jobs_ = true;
  }
  changed_.notify_all();
}

void Interpreter::Run() {
  current = this;
  loader::BlockHostSignals();
  loader::EndingSignal();
  ReportCrashesOf(guest_);
  const auto has_work = [this] {
    return !jobs_.empty() || has_released_ || must_stop_ || has_ended_;
  };
  for (;;) {
    PollBriefly([this] { return has_jobs_.load(); });
    std::function<void()> job;
    bool has_released;
    {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, has_work);
      has_released = std::exchange(has_released_, false);
      if (!jobs_.empty()) {
        job = std::move(jobs_.front());
        jobs_.pop_front();
        has_jobs_ = !jobs_.empty();
      } else if (has_ended_) {
        has_thread_ = false;
        return;
      }
    }
    if (must_stop_) Stop();
    if (has_released) DropReleased();
    if (job) job();
  }
}

void Interpreter::Start() {
  const Layout layout = *std::exchange(layout_, std::nullopt);
  ReserveHeap();
  guest_.Start(layout, StopInterpretersAtExit);
  CallGuest("boot.process_state:inherit_process_state", InheritedState());
  CallGuest("boot.session:prepare",
            {AsBytes(layout.host_paths), AsBytes(layout.folders), AsBytes(layout.sites)});
}

std::optional<std::string> Interpreter::End() {
  if (is_ending_.exchange(true)) return std::nullopt;
  layout_.reset();
  FinishPython();
  std::optional<std::string> why_kept = guest_.End();
  released_on_gpu_.clear();
  guest_.TakeReleased();
  OnKilled(nullptr);
  const std::lock_guard lock(mutex_);
  has_ended_ = true;
  changed_.notify_all();
  return why_kept;
}

void Interpreter::FinishPython() try {
  if (!guest_.is_running()) return;
  // With no serial, nothing interrupts it.
  Inspect("_torch_deploy_guest.boot.ending:finish", EncodeArguments({is_killed_.load()}));
  if (ThisProcess() != process_) _exit(0);  // An exit handler has forked.
} catch (const Error& error) {
  fprintf(stderr, "torch_deploy: %s\n", error.what());
}

void Interpreter::Kill(const std::string& cause) {
  std::unique_lock lock(mutex_);
  if (is_killed_) return;
  cause_of_death_ = cause;
  is_killed_ = true;
  const auto callback = std::exchange(on_killed_, nullptr);
  lock.unlock();
  if (callback) callback(cause);
  if (const uint64_t serial = running_serial_) Interrupt(serial);
}

void Interpreter::OnKilled(std::function<void(const std::string&)> callback) {
  const std::lock_guard lock(mutex_);
  on_killed_.swap(callback);
}

void Interpreter::Abandon() {
  const std::lock_guard lock(mutex_);
  is_abandoned_ = true;
  changed_.notify_all();
}

std::vector<Reply> Interpreter::Dispatch(uint64_t serial, const Request& request,
                                         const std::vector<const Message*>& arguments) {
  running_serial_ = serial;
  if (must_stop_) Stop();
  std::vector<Reply> replies;
  if (!is_killed_) replies = guest_.Dispatch(serial, request, arguments);
  running_serial_ = 0;
  // The child of a guest's os.fork() has nobody to answer to.
  if (ThisProcess() != process_) _exit(0);
  // An error for the caller would be thrown in a program that is on its way out.
  if (must_stop_) Stop();
  DropReleasedOnCpu();
  if (!is_killed_) return replies;
  const Error error(Error::Kind::kInterpreterLost, cause_of_death_);
  return std::vector<Reply>(arguments.size(), {{{}, error}, {}});
}

void Interpreter::CallGuest(const char* function, const Args& args) {
  const Message message = EncodeArguments(args);
  const Request request{"control", 0, std::string("_torch_deploy_guest.") + function};
  ResultOf(Dispatch(NewSerial(), request, {&message}));
}

Message Interpreter::Repeat(Request request, const Message& arguments) {
  request.shares_arguments = true;
  request.may_suspend = false;
  request.choices = 0;
  request.stream.reset();
  std::vector<Reply> replies = Dispatch(NewSerial(), request, {&arguments});
  if (!replies[0].handles.empty()) DropNow(replies[0].handles, /*collects=*/false);
  return ResultOf(std::move(replies));
}

Message Interpreter::Inspect(const std::string& function, const Message& arguments) {
  return ResultOf(guest_.Dispatch(0, {"control", 0, function}, {&arguments}));
}

void Interpreter::Drop(uint64_t number, bool collects) {
  if (ThisProcess() != process_) return;
  const std::lock_guard lock(mutex_);
  if (is_ending_) return;
  must_collect_ |= collects;
  dropped_.push_back(number);
  if (dropped_.size() > 1) return;
  jobs_.push_back([this] {
    std::unique_lock lock(mutex_);
    const std::vector<uint64_t> numbers = std::exchange(dropped_, {});
    const bool collects = std::exchange(must_collect_, false);
    lock.unlock();
    DropNow(numbers, collects);
  });
  changed_.notify_all();
}

void Interpreter::DropNow(const std::vector<uint64_t>& numbers, bool collects) try {
  if (!is_ending_ && !is_killed_) CallGuest("boot.session:drop", {numbers, collects});
} catch (const Error& error) {
  fprintf(stderr, "torch_deploy: %s\n", error.what());
}

void Interpreter::DropReleasedOnCpu() {
  for (Tensor& tensor : guest_.TakeReleased()) {
    if (tensor.device().device_type != kDLCPU || guest_.has_borrowed_pinned()) {
      released_on_gpu_.push_back(std::move(tensor));
    }
  }
}

void Interpreter::DropReleased() {
  DropReleasedOnCpu();
  if (released_on_gpu_.empty() || is_killed_) return;
  // Kernels that this interpreter has queued may still be using them.
  const std::vector<Tensor> tensors = std::exchange(released_on_gpu_, {});
  try {
    CallGuest("boot.session:synchronize");
  } catch (const Error& error) {
    fprintf(stderr, "torch_deploy: %s\n", error.what());
  }
}

void Interpreter::Interrupt(uint64_t serial) {
  try {
    std::thread([this, serial] { guest_.Interrupt(serial); }).detach();
  } catch (const std::system_error&) {  // Best effort: the call then runs to its end.
  }
}

void Interpreter::BeginStop() {
  {
    const std::lock_guard lock(mutex_);
    must_stop_ = true;
  }
  changed_.notify_all();
  if (const uint64_t serial = running_serial_) Interrupt(serial);
}

void Interpreter::Stop() {
  if (!is_ending_.exchange(true)) {
    FinishPython();
    guest_.Finalize();
  }
  std::unique_lock lock(mutex_);
  has_ended_ = true;
  changed_.notify_all();
  for (;;) changed_.wait(lock);
}

void Interpreter::FinishBesideCall() try {
  Inspect("_torch_deploy_guest.boot.ending:finish_beside_call", EncodeArguments({}));
} catch (const Error& error) {
  fprintf(stderr, "torch_deploy: %s\n", error.what());
}

void Interpreter::WaitUntilStopped(Clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, deadline, [this] { return has_ended_; });
  changed_.wait(lock, [this] { return has_ended_ || !is_ending_ || is_abandoned_; });
}

}  // namespace torch_deploy::internal
