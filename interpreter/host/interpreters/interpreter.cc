#include "interpreter/host/interpreters/interpreter.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <system_error>
#include <thread>

#include "interpreter/host/api/value_codec.h"
#include "interpreter/host/interpreters/crash_report.h"
#include "interpreter/host/interpreters/polling.h"
#include "interpreter/host/interpreters/process.h"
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
      guest_([this](std::function<void()> job) { Post(std::move(job)); }) {
  SpinBeforeSleeping(mutex_);
  guest_.on_release = [this] {
    const std::lock_guard lock(mutex_);
    has_released_ = true;
    changed_.notify_all();
  };
  StartThread([](void* self) -> void* { static_cast<Interpreter*>(self)->Run(); }, this);
}

Interpreter* Interpreter::Current() { return current; }

void Interpreter::Post(std::function<void()> job) {
  if (ThisProcess() != process_) return;  // A forked child has no such thread.
  {
    const std::lock_guard lock(mutex_);
    jobs_.push_back(std::move(job));
    has_jobs_ = true;
  }
  changed_.notify_all();
}

void Interpreter::Run() {
  current = this;
  loader::BlockHostSignals();
  ReportCrashesOf(guest_);
  const auto has_work = [this] { return !jobs_.empty() || has_released_ || must_stop_; };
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
      }
    }
    if (must_stop_) Stop();
    if (has_released) DropReleased();
    if (job) job();
  }
}

void Interpreter::EnsureStarted(void (*after_load)()) {
  if (guest_.has_started()) return;
  guest_.Start(layout_, after_load);
  CallGuest("boot.session:prepare", {AsBytes(layout_.host_paths)});
}

void Interpreter::CheckFits(const Layout& layout, const std::vector<std::string>& variables) {
  CallGuest("boot.session:check_fits",
            {AsBytes(layout.folders), AsBytes(layout.sites), AsBytes(variables)});
}

void Interpreter::BeginSession(const Layout& layout) {
  is_abandoned_ = false;
  CallGuest("boot.session:begin_session", {AsBytes(layout.folders), AsBytes(layout.sites)});
}

void Interpreter::EndSession() {
  if (!guest_.has_started()) throw Error(Error::Kind::kSetup, "The interpreter never started.");
  const Message message = EncodeArguments({});
  const Request request{"control", 0, "_torch_deploy_guest.boot.session:close_session"};
  SetEnding(true);
  // With no serial, exit() does not interrupt it.
  std::vector<Reply> replies = Dispatch(0, request, {&message});
  SetEnding(false);
  ResultOf(std::move(replies));
}

void Interpreter::SetEnding(bool is_ending) {
  const std::lock_guard lock(mutex_);
  is_ending_ = is_ending || must_stop_;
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
  std::vector<Reply> replies = guest_.Dispatch(serial, request, arguments);
  running_serial_ = 0;
  // The child of a guest's os.fork() has nobody to answer to.
  if (ThisProcess() != process_) _exit(0);
  // An error for the caller would be thrown in a program that is on its way out.
  if (must_stop_) Stop();
  DropReleasedOnCpu();
  return replies;
}

void Interpreter::CallGuest(const char* function, const Args& args) {
  if (!guest_.has_started()) throw Error(Error::Kind::kSetup, "The interpreter never started.");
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
  CallGuest("boot.session:drop", {numbers, collects});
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
  if (released_on_gpu_.empty()) return;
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
  SetEnding(true);
  if (guest_.has_started()) guest_.Stop();
  std::unique_lock lock(mutex_);
  has_stopped_ = true;
  changed_.notify_all();
  for (;;) changed_.wait(lock);
}

void Interpreter::FinishBesideCall() try {
  Inspect("_torch_deploy_guest.boot.entry:finish_beside_call", EncodeArguments({}));
} catch (const Error& error) {
  fprintf(stderr, "torch_deploy: %s\n", error.what());
}

void Interpreter::WaitUntilStopped(Clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, deadline, [this] { return has_stopped_; });
  changed_.wait(lock, [this] { return has_stopped_ || !is_ending_ || is_abandoned_; });
}

}  // namespace torch_deploy::internal
