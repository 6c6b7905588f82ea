#include "interpreter/loader/ending/callbacks.h"

#include <dlfcn.h>
#include <pty.h>
#include <unistd.h>

#include <cerrno>
#include <csetjmp>
#include <cstdlib>
#include <memory>
#include <utility>

#include "interpreter/loader/linking/namespace.h"

extern "C" {
int __cxa_thread_atexit_impl(void (*)(void*), void*, void*);
[[gnu::visibility("hidden")]] extern void* __dso_handle;
}

namespace torch_deploy::loader {
namespace {

// The program may have linked other copies of the runtimes than those that private libraries use.
template <class Function>
Function* InRuntime(const char* library, const char* name) {
  void* const global = dlsym(ProgramHandle(), name);
  void* const handle = global ? nullptr : dlopen(library, RTLD_LAZY);
  return reinterpret_cast<Function*>(handle ? dlsym(handle, name) : global);
}

struct ThreadDestructor {
  const std::atomic<bool>& is_revoked;
  void (*function)(void*);
  void* argument;
  ThreadDestructor* older;
};
thread_local ThreadDestructor* newest_destructor;

void RunNewestDestructor(void*) {
  const std::unique_ptr<ThreadDestructor> destructor(newest_destructor);
  if (!destructor) return;
  newest_destructor = destructor->older;
  if (!destructor->is_revoked) destructor->function(destructor->argument);
}

// A handler that the C++ runtime has once for the process.
struct Slot {
  using Function = void (*)();

  const char *setter_name, *getter_name;
  Function (*set)(Function) = nullptr;
  Function (*get)() = nullptr;
  // The last that a namespace has set, and the last that anybody else has.
  Function of_namespace = nullptr, of_program = nullptr;
};
Slot slots[] = {{"_ZSt13set_terminatePFvvE", "_ZSt13get_terminatev"},
                {"_ZSt15set_new_handlerPFvvE", "_ZSt15get_new_handlerv"}};

// The functions of libgcc that take back the tables of each of its registering functions.
void (*register_frame)(const void*);
void (*deregister_frame)(const void*);
void (*register_frame_info)(const void*, void*);
void* (*deregister_frame_info)(const void*);

thread_local jmp_buf* abort_target;

[[noreturn]] void Abort() {
  if (abort_target) longjmp(*abort_target, 1);
  abort();
}

// What the table had for these before.
pid_t (*next_fork)(Caller);
pid_t (*next_forkpty)(Caller, int*, char*, const termios*, const winsize*);

}  // namespace

struct CallbackReplacements {
  using Function = Callbacks::Function;

  static Callbacks& Of(Caller caller) { return HoldingsOf(caller).callbacks; }

  static int AtExit(Caller caller, void (*function)(void*), void* argument) {
    const auto lock = LockHoldings();
    Of(caller).exit_handlers_.push_back({function, argument});
    return 0;
  }

  static int OnExit(Caller caller, void (*function)(int, void*), void* argument) {
    using Bound = std::pair<decltype(function), void*>;
    const auto call = [](void* given) {
      const std::unique_ptr<Bound> bound(static_cast<Bound*>(given));
      bound->first(0, bound->second);
    };
    return AtExit(caller, call, new Bound(function, argument));
  }

  static int AtThreadExit(Caller caller, void (*function)(void*), void* argument) {
    newest_destructor =
        new ThreadDestructor{Of(caller).is_revoked_, function, argument, newest_destructor};
    return __cxa_thread_atexit_impl(RunNewestDestructor, nullptr, &__dso_handle);
  }

  static int CreateKey(Caller caller, pthread_key_t* key, void (*destructor)(void*)) {
    const int error = pthread_key_create(key, destructor);
    if (!error) LockHoldings(), Of(caller).keys_.insert(*key);
    return error;
  }

  static int DeleteKey(Caller caller, pthread_key_t key) {
    LockHoldings(), Of(caller).keys_.erase(key);
    return pthread_key_delete(key);
  }

  // C11's, whose failure is thrd_error.
  static int CreateStorage(Caller caller, pthread_key_t* key, void (*destructor)(void*)) {
    return CreateKey(caller, key, destructor) ? 2 : 0;
  }

  static int AtFork(Caller caller, Function prepare, Function parent, Function child) {
    const auto lock = LockHoldings();
    Of(caller).fork_handlers_.push_back({prepare, parent, child});
    return 0;
  }

  template <auto& next, class... Arguments>
  static pid_t Fork(Caller caller, Arguments... arguments) {
    const auto handlers = (LockHoldings(), std::vector(Of(caller).fork_handlers_));
    for (auto each = handlers.rbegin(); each != handlers.rend(); ++each) {
      if (each->prepare) each->prepare();
    }
    const pid_t child = next(caller, arguments...);
    const int error = errno;
    for (const auto& each : handlers) {
      if (const Function after = child == 0 ? each.child : each.parent) after();
    }
    errno = error;
    return child;
  }

  static void RegisterFrame(Caller caller, const void* table) {
    LockHoldings(), Of(caller).frames_[table] = deregister_frame;
    register_frame(table);
  }

  static void RegisterFrameInfo(Caller caller, const void* table, void* object) {
    LockHoldings(), Of(caller).frames_[table] = [](const void* at) { deregister_frame_info(at); };
    register_frame_info(table, object);
  }

  template <auto& real>
  static auto DeregisterFrame(Caller caller, const void* table) {
    LockHoldings(), Of(caller).frames_.erase(table);
    return real(table);
  }

  // Never returns another namespace's handler, which the caller would keep.
  template <size_t kSlot>
  static Function GetHandler(Caller caller) {
    const auto lock = LockHoldings();
    Slot& slot = slots[kSlot];
    if (const Function current = slot.get(); current != slot.of_namespace)
      slot.of_program = current;
    const Function own = Of(caller).handlers_[kSlot];
    return own ? own : slot.of_program;
  }

  template <size_t kSlot>
  static Function SetHandler(Caller caller, Function handler) {
    const Function previous = GetHandler<kSlot>(caller);
    const auto lock = LockHoldings();
    slots[kSlot].set(slots[kSlot].of_namespace = Of(caller).handlers_[kSlot] = handler);
    return previous;
  }
};

void Callbacks::RunExitHandlers() {
  while (newest_destructor) RunNewestDestructor(nullptr);
  for (auto lock = LockHoldings(); !exit_handlers_.empty(); lock.lock()) {
    const ExitHandler handler = exit_handlers_.back();
    exit_handlers_.pop_back();
    lock.unlock();
    handler.function(handler.argument);
  }
}

void Callbacks::RestoreHandlers() {
  const auto lock = LockHoldings();
  for (size_t at = 0; at < std::size(slots); ++at) {
    if (handlers_[at] && slots[at].get() == handlers_[at]) slots[at].set(slots[at].of_program);
  }
}

void Callbacks::Revoke() {
  is_revoked_ = true;
  for (const auto& [table, take_back] : std::exchange(frames_, {})) take_back(table);
  for (const pthread_key_t key : std::exchange(keys_, {})) pthread_key_delete(key);
  exit_handlers_ = std::vector<ExitHandler>();
  fork_handlers_ = std::vector<ForkHandlers>();
}

bool CallUnlessAborted(void (*function)()) {
  jmp_buf target;
  if (setjmp(target)) return abort_target = nullptr, false;
  abort_target = &target;
  function();
  abort_target = nullptr;
  return true;
}

void TrackCallbacks(Replacements& replacements) {
  using Own = CallbackReplacements;
  const auto find = [](const char* library, const char* name, auto*& function) {
    return function = InRuntime<std::remove_reference_t<decltype(*function)>>(library, name);
  };
  next_fork = reinterpret_cast<decltype(next_fork)>(replacements.at("fork"));
  next_forkpty = reinterpret_cast<decltype(next_forkpty)>(replacements.at("forkpty"));
  Replacements own = {
      {"__cxa_atexit", AddressOf(Own::AtExit)},
      {"__cxa_thread_atexit", AddressOf(Own::AtThreadExit)},
      {"__cxa_thread_atexit_impl", AddressOf(Own::AtThreadExit)},
      {"__register_atfork", AddressOf(Own::AtFork)},
      {"abort", AddressOf(Abort)},
      {"fork", AddressOf(Own::Fork<next_fork>)},
      {"forkpty", AddressOf(Own::Fork<next_forkpty, int*, char*, const termios*, const winsize*>)},
      {"on_exit", AddressOf(Own::OnExit)},
      {"pthread_atfork", AddressOf(Own::AtFork)},
      {"pthread_key_create", AddressOf(Own::CreateKey)},
      {"pthread_key_delete", AddressOf(Own::DeleteKey)},
      {"tss_create", AddressOf(Own::CreateStorage)},
      {"tss_delete", AddressOf(Own::DeleteKey)}};
  if (const char* libgcc = "libgcc_s.so.1"; find(libgcc, "__register_frame", register_frame)) {
    find(libgcc, "__deregister_frame", deregister_frame);
    find(libgcc, "__register_frame_info", register_frame_info);
    find(libgcc, "__deregister_frame_info", deregister_frame_info);
    own.insert({{"__deregister_frame", AddressOf(Own::DeregisterFrame<deregister_frame>)},
                {"__deregister_frame_info", AddressOf(Own::DeregisterFrame<deregister_frame_info>)},
                {"__register_frame", AddressOf(Own::RegisterFrame)},
                {"__register_frame_info", AddressOf(Own::RegisterFrameInfo)}});
  }
  for (Slot& slot : slots) {
    if (!find("libstdc++.so.6", slot.setter_name, slot.set)) break;
    find("libstdc++.so.6", slot.getter_name, slot.get);
    own[slot.setter_name] = AddressOf(&slot == slots ? Own::SetHandler<0> : Own::SetHandler<1>);
    own[slot.getter_name] = AddressOf(&slot == slots ? Own::GetHandler<0> : Own::GetHandler<1>);
  }
  own.merge(replacements);
  replacements = std::move(own);
}

}  // namespace torch_deploy::loader
