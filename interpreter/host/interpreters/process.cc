#include "interpreter/host/interpreters/process.h"

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "interpreter/host/interpreters/process_limits.h"
#include "interpreter/loader/libc_overrides/signals.h"
#include "interpreter/loader/linking/library.h"

namespace torch_deploy::internal {
namespace {

constexpr auto kTimeToStop = std::chrono::seconds(3);
constexpr auto kTimeToKeepWaiting = std::chrono::seconds(10);

struct Interpreters {
  pid_t process = getpid();
  std::vector<Interpreter*> all;
  std::vector<Interpreter*> recycled;
};

// Use under LoaderMutex(), which is safe across fork().
Interpreters& OfThisProcess() {
  static Interpreters* interpreters = nullptr;
  if (!interpreters || interpreters->process != getpid()) interpreters = new Interpreters;
  return *interpreters;
}

std::atomic<Clock::rep> exit_time = 0;
thread_local bool is_exiting_thread = false;

void StopInterpreters() {
  if (std::exchange(is_exiting_thread, true)) return;
  const Clock::time_point now = Clock::now();
  exit_time = now.time_since_epoch().count();
  std::unique_lock lock(loader::LoaderMutex());
  const std::vector<Interpreter*> all = OfThisProcess().all;
  lock.unlock();
  for (Interpreter* interpreter : all) interpreter->BeginStop();
  for (Interpreter* interpreter : all) {
    if (interpreter != Interpreter::Current()) interpreter->WaitUntilStopped(now + kTimeToStop);
  }
}

// Threads will run this code for good, even if the host loaded it with dlopen and closes it.
void KeepThisLibraryLoaded() {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(&KeepThisLibraryLoaded), &library)) {
    dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  }
}

}  // namespace

std::vector<Interpreter*> TakeInterpreters(const Layout& layout, int count) {
  if (IsExiting()) throw Error(Error::Kind::kClosed, "The process is exiting.");
  const std::lock_guard lock(loader::LoaderMutex());
  Interpreters& interpreters = OfThisProcess();
  std::vector<Interpreter*> taken, left;
  for (Interpreter* interpreter : interpreters.recycled) {
    const bool fits = static_cast<int>(taken.size()) < count && interpreter->layout() == layout;
    (fits ? taken : left).push_back(interpreter);
  }
  CheckRoomForInterpreters(count - taken.size());
  KeepThisLibraryLoaded();
  while (static_cast<int>(taken.size()) < count) {
    taken.push_back(interpreters.all.emplace_back(new Interpreter(layout)));
  }
  interpreters.recycled = std::move(left);
  return taken;
}

void RecycleInterpreter(Interpreter* interpreter) {
  const std::lock_guard lock(loader::LoaderMutex());
  OfThisProcess().recycled.push_back(interpreter);
}

void StopInterpretersAtExit() { std::atexit(StopInterpreters); }

void RunAside(std::function<void()> job) {
  std::thread([job = std::move(job)] {
    loader::BlockHostSignals();
    job();
  }).detach();
}

bool IsExiting() { return exit_time != 0; }

bool MustStopWaiting() {
  const Clock::time_point since{Clock::duration(exit_time)};
  return is_exiting_thread || (IsExiting() && Clock::now() > since + kTimeToKeepWaiting);
}

}  // namespace torch_deploy::internal
