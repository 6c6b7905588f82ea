#include "interpreter/host/interpreters/process.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <future>
#include <mutex>
#include <thread>

#include "interpreter/host/interpreters/crash_report.h"
#include "interpreter/host/interpreters/process_limits.h"
#include "interpreter/loader/libc_overrides/process_state.h"
#include "interpreter/loader/libc_overrides/signals.h"
#include "interpreter/loader/linking/library.h"

namespace torch_deploy::internal {
namespace {

constexpr auto kTimeToStop = std::chrono::seconds(3);
constexpr auto kTimeToKeepWaiting = std::chrono::seconds(10);

struct Interpreters {
  pid_t process = ThisProcess();
  std::vector<Interpreter*> all;
};

// Use under LoaderMutex(), which is safe across fork().
Interpreters& OfThisProcess() {
  static Interpreters* interpreters = nullptr;
  if (!interpreters || interpreters->process != ThisProcess()) interpreters = new Interpreters;
  return *interpreters;
}

std::atomic<bool> is_exiting = false;
std::atomic<Clock::time_point> end_of_waiting = Clock::time_point::max();
thread_local bool is_exiting_thread = false;

void StopInterpreters() {
  if (CrashReport()) return;  // A crashed interpreter never stops. See crash_report.cc.
  if (std::exchange(is_exiting_thread, true)) return;
  const Clock::time_point now = Clock::now();
  is_exiting = true;
  std::unique_lock lock(loader::LoaderMutex());
  const std::vector<Interpreter*> all = OfThisProcess().all;
  lock.unlock();
  for (Interpreter* interpreter : all) interpreter->BeginStop();
  for (Interpreter* interpreter : all) {
    // If an interpreter's code has called exit(), it would wait for that very thread.
    if (loader::ProcessState::OfThisThread()) interpreter->Abandon();
    if (interpreter != Interpreter::Current()) interpreter->WaitUntilStopped(now + kTimeToStop);
  }
  // These get a time limit, as the call may hold what they need.
  std::vector<std::future<void>> finished;
  for (Interpreter* interpreter : all) {
    if (!interpreter->IsStuck()) continue;
    const auto job = std::make_shared<std::packaged_task<void()>>(
        [interpreter] { interpreter->FinishBesideCall(); });
    finished.push_back(job->get_future());
    RunAside([job] { (*job)(); });
  }
  const Clock::time_point deadline = Clock::now() + kTimeToStop;
  for (const auto& each : finished) each.wait_until(deadline);
  end_of_waiting = Clock::now() + kTimeToKeepWaiting;
}

// Threads will run this code for good, even if the host loaded it with dlopen and closes it.
void KeepThisLibraryLoaded() {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(&KeepThisLibraryLoaded), &library)) {
    dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  }
}

}  // namespace

pid_t ThisProcess() {
  static pid_t process = (pthread_atfork(nullptr, nullptr, [] { process = getpid(); }), getpid());
  return process;
}

std::vector<Interpreter*> StartInterpreters(const Layout& layout, size_t count) {
  if (IsExiting()) throw Error(Error::Kind::kClosed, "The process is exiting.");
  const std::lock_guard lock(loader::LoaderMutex());
  CheckRoomForInterpreters(count);
  KeepThisLibraryLoaded();
  std::vector<Interpreter*> started;
  try {
    while (started.size() < count) {
      started.push_back(OfThisProcess().all.emplace_back(new Interpreter(layout)));
    }
  } catch (...) {
    for (Interpreter* each : started) each->Post([each] { each->End(); });
    throw;
  }
  return started;
}

void StopInterpretersAtExit() { std::atexit(StopInterpreters); }

void RunAside(std::function<void()> job) {
  std::thread([job = std::move(job)] {
    loader::BlockHostSignals();
    job();
  }).detach();
}

bool IsExiting() { return is_exiting; }

bool MustStopWaiting() {
  return is_exiting_thread || (IsExiting() && Clock::now() > end_of_waiting.load());
}

}  // namespace torch_deploy::internal
