#include "interpreter/loader/ending/threads.h"

#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <thread>
#include <utility>
#include <vector>

#include "interpreter/loader/ending/stack_check.h"
#include "interpreter/loader/ending/thread_status.h"
#include "interpreter/loader/linking/namespace.h"

namespace torch_deploy::loader {
namespace {

using ThreadFunction = void* (*)(void*);

constexpr auto kTimeToRest = std::chrono::seconds(5);
constexpr auto kPause = std::chrono::milliseconds(1);

// What the tables had for pthread_create before.
int (*next_create)(Caller, pthread_t*, const pthread_attr_t*, ThreadFunction, void*);
int (*next_shared_create)(pthread_t*, const pthread_attr_t*, ThreadFunction, void*);

}  // namespace

struct Threads::Thread {
  enum Answer { kBusy, kAsked, kAtRest, kHeld };

  explicit Thread(Threads& owner) : owner(owner) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&life, &attributes);
  }

  // On the thread itself.
  void Begin() {
    const sigset_t signals = SetOf(Bits(EndingSignal()));
    pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
    pthread_mutex_lock(&life);
    id = ThisThread();
  }

  // Under LockHoldings().
  bool HasExited() {
    if (!has_exited && id && pthread_mutex_trylock(&life) == EOWNERDEAD) {
      pthread_mutex_unlock(&life);
      has_exited = true;
    }
    return has_exited;
  }

  bool IsOwn() const { return is_own || owner.own_code_.Contains(virtual_table); }

  // Returns whether it is out of the way. If not, asks it again.
  bool IsSettled() {
    if (!id || has_returned) return false;
    if (answer == kAtRest || answer == kHeld) return true;
    // A shared library's thread that wants no signals is one of its own helpers.
    if (!IsOwn() && BlocksSignal(id, EndingSignal())) return true;
    if (answer == kAsked) return false;
    call = BlockedCall(id);
    if (call.is_running() && IsOwn()) return false;
    answer = kAsked;
    siginfo_t info = {};
    info.si_code = SI_QUEUE;
    info.si_pid = getpid();
    info.si_value.sival_ptr = this;
    if (syscall(SYS_rt_tgsigqueueinfo, getpid(), id.load(), EndingSignal(), &info)) answer = kBusy;
    return false;
  }

  Threads& owner;
  ThreadFunction function = nullptr;
  void* argument = nullptr;
  // Whether a private library has started it. A std::thread is told by its virtual table.
  bool is_own = false;
  uintptr_t virtual_table = 0;
  // Held for as long as it lives, destructors and all. Unlike an id, this is never reused.
  pthread_mutex_t life;
  std::atomic<pid_t> id = 0;
  std::atomic<Answer> answer = kBusy;
  // Where it was just before it was asked.
  BlockedCall call;
  std::atomic<bool> has_returned = false;
  bool has_exited = false;
  // For __builtin_longjmp. longjmp would run the cleanup of pthread_cond_wait, which takes a lock.
  void* beginning[5];
};

struct ThreadReplacement {
  using Thread = Threads::Thread;
  using Order = Threads::Order;

  static inline thread_local Thread* current;

  static void* Run(void* given) {
    current = static_cast<Thread*>(given);
    void* volatile result = nullptr;
    if (__builtin_setjmp(current->beginning) == 0) {
      current->Begin();
      result = current->function(current->argument);
    }
    current->has_returned = true;
    return result;
  }

  [[noreturn, gnu::noinline]] static void Leave(Thread& thread) {
    thread.has_returned = true;
    __builtin_longjmp(thread.beginning, 1);
  }

  // It may not read a thread-local variable, which can allocate.
  static void OnSignal(int, siginfo_t* info, void* context) {
    if (info->si_code != SI_QUEUE || info->si_pid != getpid()) return;
    const int saved_errno = errno;
    Thread& thread = *static_cast<Thread*>(info->si_value.sival_ptr);
    const auto [is_outside, can_end] =
        CheckThisStack(static_cast<ucontext_t*>(context), thread.owner.own_code_, AddressOf(Run));
    thread.call.Restart(*static_cast<ucontext_t*>(context));
    if (is_outside && !thread.IsOwn()) {
      thread.answer = Thread::kAtRest;
    } else if (!can_end || !thread.function) {
      thread.answer = Thread::kBusy;
    } else if (thread.owner.order_ == Order::kLook) {
      thread.answer = Thread::kAtRest;
    } else {
      thread.answer = Thread::kHeld;
      while (thread.owner.order_ == Order::kHold) std::this_thread::sleep_for(kPause);
      if (thread.owner.order_ == Order::kExit) {
        pthread_detach(pthread_self());  // Nobody is left to join it.
        Leave(thread);
      }
    }
    errno = saved_errno;
  }

  template <class Create>
  static int Start(Thread& thread, ThreadFunction function, void* argument, const Create& create) {
    thread.function = function;
    thread.argument = argument;
    const int error = create();
    if (error) LockHoldings(), thread.has_exited = true;
    return error;
  }

  static int Create(Caller caller, pthread_t* handle, const pthread_attr_t* attributes,
                    ThreadFunction function, void* argument) {
    Thread& thread = HoldingsOf(caller).threads.Add();
    thread.is_own = true;
    return Start(thread, function, argument,
                 [&] { return next_create(caller, handle, attributes, Run, &thread); });
  }

  // C11's, whose failure is thrd_error.
  static int CreateC11(Caller caller, pthread_t* handle, ThreadFunction function, void* argument) {
    return Create(caller, handle, nullptr, function, argument) ? 2 : 0;
  }

  static int CreateShared(pthread_t* handle, const pthread_attr_t* attributes,
                          ThreadFunction function, void* argument) {
    Holdings* const holdings = Holdings::OfThisThread();
    void* const table =
        holdings && IsInCxxRuntime(AddressOf(function)) ? *static_cast<void**>(argument) : nullptr;
    if (!holdings || IsInHostCode(table)) {
      return next_shared_create(handle, attributes, function, argument);
    }
    Thread& thread = holdings->threads.Add();
    thread.virtual_table = reinterpret_cast<uintptr_t>(table);
    return Start(thread, function, argument,
                 [&] { return next_shared_create(handle, attributes, Run, &thread); });
  }

  // Python calls this on a thread that wants the GIL after finalization. Unwinding it would abort
  // the process at the first noexcept function, of which torch has many.
  static void Exit(Caller caller, void* result) {
    const Instance& from = caller.instance();
    if (!from.elf().Definition("PyThread_exit_thread")) pthread_exit(result);
    // A library may yet join one of its own threads. Any other waits to be ended with the rest.
    if (current && !from.Contains(AddressOf(current->function)) &&
        CheckThisStack(nullptr, from.owner.OwnCode(), AddressOf(Run)).can_end) {
      Leave(*current);
    }
    for (;;) pause();
  }
};

int EndingSignal() {
  static const int chosen = [] {
    struct sigaction action = {};
    action.sa_sigaction = ThreadReplacement::OnSignal;
    action.sa_flags = SA_SIGINFO | SA_RESTART;
    sigfillset(&action.sa_mask);
    return TakeRealTimeSignal(action);
  }();
  return chosen;
}

Threads::Threads() {
  PrepareStackChecks();
  EndingSignal();
}

Threads::~Threads() = default;

Threads::Thread& Threads::Add() {
  const auto lock = LockHoldings();
  if (!is_ending_) threads_.remove_if([](Thread& each) { return each.HasExited(); });
  return threads_.emplace_back(*this);
}

void Threads::AddThisThread() {
  static thread_local const Threads* last;
  if (std::exchange(last, this) != this) Add().Begin();
}

std::optional<std::string> Threads::Await(Order order) {
  std::vector<Thread*> living;
  const auto find_living = [&] {
    const auto lock = LockHoldings();
    living.clear();
    for (Thread& thread : threads_) {
      if (!thread.HasExited()) living.push_back(&thread);
    }
    return threads_.size();
  };
  find_living();
  for (Thread* thread : living) {
    auto at_rest = Thread::kAtRest;
    thread->answer.compare_exchange_strong(at_rest, Thread::kBusy);
  }
  order_ = order;
  struct sigaction action;
  sigaction(EndingSignal(), nullptr, &action);
  if (!living.empty() && action.sa_sigaction != ThreadReplacement::OnSignal) {
    return "the program has taken over signal " + std::to_string(EndingSignal()) +
           ", which would end its threads";
  }
  const auto deadline = std::chrono::steady_clock::now() + kTimeToRest;
  for (;; std::this_thread::sleep_for(kPause)) {
    const size_t count = find_living();
    pid_t unsettled = 0;
    bool is_settled = true;
    for (Thread* thread : living) {
      const bool is_leaving = order == Order::kExit && thread->answer == Thread::kHeld;
      if (is_leaving || !thread->IsSettled()) is_settled = false, unsettled = thread->id;
    }
    // One may have started another before it came to rest.
    if (is_settled && find_living() == count) return std::nullopt;
    if (std::chrono::steady_clock::now() < deadline) continue;
    order_ = Order::kLook;
    return "its thread " + std::to_string(unsettled) + " (" + NameOfThread(unsettled) +
           ") is still running native code, or waits inside a shared library";
  }
}

std::optional<std::string> Threads::AwaitRest(Ranges own_code) {
  LockHoldings(), is_ending_ = true;
  own_code_ = std::move(own_code);
  return Await(Order::kLook);
}

std::optional<std::string> Threads::Hold() { return Await(Order::kHold); }

std::optional<std::string> Threads::EndHeld() {
  if (auto obstacle = Await(Order::kExit)) return obstacle;
  own_code_ = Ranges();
  LockHoldings(), is_ending_ = false;
  LockHoldings(), threads_.remove_if([](Thread& each) { return each.HasExited(); });
  return std::nullopt;
}

void TrackThreads(Replacements& replacements) {
  next_create = reinterpret_cast<decltype(next_create)>(replacements.at("pthread_create"));
  replacements["pthread_create"] = AddressOf(ThreadReplacement::Create);
  replacements["pthread_exit"] = AddressOf(ThreadReplacement::Exit);
  replacements["thrd_create"] = AddressOf(ThreadReplacement::CreateC11);
}

void TrackSharedThreads(Replacements& replacements) {
  void*& create = replacements.at("pthread_create");
  next_shared_create = reinterpret_cast<decltype(next_shared_create)>(create);
  create = AddressOf(ThreadReplacement::CreateShared);
}

}  // namespace torch_deploy::loader
