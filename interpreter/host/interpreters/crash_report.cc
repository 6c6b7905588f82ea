#include "interpreter/host/interpreters/crash_report.h"

#include <semaphore.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <atomic>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <mutex>
#include <string_view>
#include <thread>

#include "interpreter/host/interpreters/process.h"

namespace torch_deploy::internal {
namespace {

struct Fault {
  int number;
  const char* name;
  struct sigaction previous;
};
Fault faults[] = {{SIGSEGV, "SIGSEGV", {}},
                  {SIGBUS, "SIGBUS", {}},
                  {SIGILL, "SIGILL", {}},
                  {SIGFPE, "SIGFPE", {}},
                  {SIGABRT, "SIGABRT", {}}};

constexpr size_t kThreadNameSize = 16;

// A list that only grows, so a signal handler can read it.
struct Watched {
  Guest& guest;
  // Threads inherit it, so it also leads here from those that Python never saw, as OpenMP's.
  char thread_name[kThreadNameSize];
  const Watched* next;
};
std::atomic<const Watched*> newest;

void Print(std::string_view text) {
  [[maybe_unused]] const ssize_t ignored = write(STDERR_FILENO, text.data(), text.size());
}

Guest* GuestOfThisThread() {
  char name[kThreadNameSize] = {};
  prctl(PR_GET_NAME, name);
  Guest* by_name = nullptr;
  for (const Watched* each = newest; each; each = each->next) {
    if (each->guest.KnowsThisThread()) return &each->guest;
    if (std::strcmp(name, each->thread_name) == 0) by_name = &each->guest;
  }
  return by_name;
}

void Report(const Fault& fault, const Guest* guest) {
  static std::atomic<bool> is_printing;
  if (is_printing.exchange(true)) {
    sleep(1);  // The process must not end in the middle of another thread's report.
    return;
  }
  char index[16];
  const char* index_end = std::to_chars(index, std::end(index), guest->index()).ptr;
  Print("torch_deploy: interpreter ");
  Print({index, static_cast<size_t>(index_end - index)});
  Print(" crashed with ");
  Print(fault.name);
  Print(" in native code.\n");
  guest->PrintStack();
  is_printing = false;
}

// What the crashed thread hands to the one that SurviveCrashes has started.
struct Survival {
  // That in which the thread runs. A forked child has none.
  std::atomic<pid_t> process = 0;
  sem_t crashed;
  std::atomic<Guest*> guest = nullptr;
  const Fault* fault = nullptr;
  std::atomic<const std::string*> report = nullptr;
} survival;

void LetHostUnwind(const Fault& fault, Guest* guest) {
  constexpr auto kTimeToExit = std::chrono::seconds(5);
  if (survival.process != getpid()) return;
  if (Guest* none = nullptr; survival.guest.compare_exchange_strong(none, guest)) {
    survival.fault = &fault;
    sem_post(&survival.crashed);
  }
  std::this_thread::sleep_for(kTimeToExit);
}

void AwaitCrash(void (*tell)(const std::string&)) {
  while (sem_wait(&survival.crashed) != 0) {
  }
  // The newest exit handler runs first. The others would wait for the crashed interpreter, and run
  // destructors on memory that cannot be trusted.
  const auto leave = [](int status, void*) {
    std::fflush(nullptr);
    _exit(status);
  };
  on_exit(leave, nullptr);
  Guest& guest = *survival.guest;
  const std::string stack = guest.Stack();
  const auto* report = new std::string(
      "Interpreter " + std::to_string(guest.index()) + " crashed with " + survival.fault->name +
      " in native code. The process's memory cannot be trusted, so it ends within seconds." +
      (stack.empty() ? "" : " The interpreter was at:\n" + stack));
  tell(*report);
  survival.report = report;
}

void OnFault(int number, siginfo_t* info, void* context) {
  const Fault* fault = faults;
  while (fault->number != number) ++fault;
  const int saved_errno = errno;
  const bool will_repeat = info->si_code > 0;  // The processor raised it.
  if (Guest* guest = will_repeat || info->si_pid == getpid() ? GuestOfThisThread() : nullptr) {
    Report(*fault, guest);
    LetHostUnwind(*fault, guest);
  }
  errno = saved_errno;

  const struct sigaction& previous = fault->previous;
  if (previous.sa_handler == SIG_DFL || previous.sa_handler == SIG_IGN) {
    sigaction(number, &previous, nullptr);
    if (!will_repeat) raise(number);
  } else if (previous.sa_flags & SA_SIGINFO) {
    previous.sa_sigaction(number, info, context);
  } else {
    previous.sa_handler(number);
  }
}

void InstallHandlers() {
  for (Fault& fault : faults) {
    sigaction(fault.number, nullptr, &fault.previous);
    struct sigaction action = fault.previous;
    action.sa_sigaction = OnFault;
    action.sa_flags |= SA_SIGINFO | SA_ONSTACK;
    sigaction(fault.number, &action, nullptr);
  }
}

// A thread that has overflowed its stack needs another for the handler.
class SignalStack {
 public:
  SignalStack() {
    constexpr size_t kSize = 256 << 10;
    stack_t stack;
    if (sigaltstack(nullptr, &stack) != 0 || !(stack.ss_flags & SS_DISABLE)) return;
    memory_.reset(new char[kSize]);
    stack = {memory_.get(), 0, kSize};
    sigaltstack(&stack, nullptr);
  }
  ~SignalStack() {
    const stack_t none{nullptr, SS_DISABLE, 0};
    if (memory_) sigaltstack(&none, nullptr);
  }

 private:
  std::unique_ptr<char[]> memory_;
};

}  // namespace

void ReportCrashesOf(Guest& guest) {
  static std::atomic<unsigned> count;
  auto* watched = new Watched{guest, {}, newest};
  std::snprintf(watched->thread_name, kThreadNameSize, "torchdeploy-%u", count++ % 1000);
  prctl(PR_SET_NAME, watched->thread_name);
  while (!newest.compare_exchange_weak(watched->next, watched)) {
  }
  static thread_local const SignalStack signal_stack;
  static std::once_flag once;
  std::call_once(once, InstallHandlers);
}

void SurviveCrashes(void (*tell)(const std::string& report)) {
  if (survival.process.exchange(getpid()) == getpid()) return;
  sem_init(&survival.crashed, 0, 0);
  RunAside([tell] { AwaitCrash(tell); });
}

const std::string* CrashReport() { return survival.report; }

}  // namespace torch_deploy::internal
