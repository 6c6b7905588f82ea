#include "interpreter/loader/ending/stack_check.h"

#include <dlfcn.h>
#include <linux/futex.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unwind.h>

#include <algorithm>
#include <cerrno>
#include <initializer_list>

#include "interpreter/loader/elf/pages.h"
#include "interpreter/loader/ending/loaded_objects.h"
#include "interpreter/loader/linking/rebinding.h"

namespace torch_deploy::loader {
namespace {

// The system calls that can wait for good, and that Linux restarts after a signal. The C library
// also makes them under its locks, as fgets does, so they count only when called by these names.
constexpr long kRestartedCalls[] = {SYS_accept,   SYS_accept4, SYS_connect, SYS_fcntl,
                                    SYS_flock,    SYS_openat,  SYS_read,    SYS_readv,
                                    SYS_recvfrom, SYS_recvmsg, SYS_sendmsg, SYS_sendto,
                                    SYS_wait4,    SYS_waitid,  SYS_write,   SYS_writev};
constexpr const char* kPlainWaits[] = {
    "accept",  "accept4",  "connect", "fcntl",  "fcntl64", "flock",
    "open64",  "openat64", "read",    "readv",  "recv",    "recvfrom",
    "recvmsg", "send",     "sendmsg", "sendto", "wait",    "wait4",
    "waitid",  "waitpid",  "write",   "writev", "syscall", "pthread_mutex_lock"};

struct Runtimes {
  Ranges c_library, cxx_runtime, sanitizer, this_library, host;
  // Unwinding from the middle of these could need a lock that the thread holds.
  Ranges delicate;
  uintptr_t syscall;
  std::vector<uintptr_t> plain_waits;
};
const Runtimes* runtimes;

void* Find(const char* library, const char* name) {
  void* const handle = library ? dlopen(library, RTLD_LAZY | RTLD_NOLOAD) : ProgramHandle();
  return handle ? dlsym(handle, name) : nullptr;
}

Ranges ObjectsAround(std::initializer_list<const void*> addresses) {
  std::vector<Range> all;
  for (const void* address : addresses) {
    for (const Range& segment : SegmentsAround(address, 0)) all.push_back(segment);
  }
  return Ranges(std::move(all));
}

const Runtimes* FindRuntimes() {
  const void* libc = Find("libc.so.6", "malloc");
  const void* libpthread = Find("libpthread.so.0", "pthread_create");
  const void* libstdcxx = Find("libstdc++.so.6", "_ZSt9terminatev");
  const void* own = reinterpret_cast<void*>(&FindRuntimes);
  auto* found =
      new Runtimes{ObjectsAround({libc, libpthread}),
                   ObjectsAround({libstdcxx}),
                   ObjectsAround({Find(nullptr, "__asan_init"), Find(nullptr, "__tsan_init")}),
                   ObjectsAround({own}),
                   ObjectsAround({own, reinterpret_cast<void*>(getauxval(AT_PHDR))}),
                   ObjectsAround({libc, libpthread, libstdcxx, own, Find(nullptr, "malloc"),
                                  Find("libgcc_s.so.1", "_Unwind_Backtrace"),
                                  reinterpret_cast<void*>(getauxval(AT_BASE))}),
                   reinterpret_cast<uintptr_t>(Find("libc.so.6", "syscall")),
                   {}};
  for (const char* library : {"libc.so.6", "libpthread.so.0"}) {
    for (const char* name : kPlainWaits) {
      if (void* function = Find(library, name)) {
        found->plain_waits.push_back(reinterpret_cast<uintptr_t>(function));
      }
    }
  }
  return found;
}

// What a thread was doing when the signal came.
struct Activity {
  bool waits = false;
  // The C library waits in this way under locks of its own too.
  bool may_be_internal = false;
  bool is_futex = false;
};

bool IsSyscallAt(uintptr_t address) {
  const std::string_view code(reinterpret_cast<const char*>(address), kSystemCallCode.size());
  return code == kSystemCallCode;
}

Activity ActivityOf(const ucontext_t& context) {
  const Registers registers(context);
  const uintptr_t next = registers.next_instruction, size = kSystemCallCode.size();
  // A call that is not restarted, such as poll or a wait with a time limit, has just failed.
  if (registers.result == -EINTR && next % PageSize() >= size && IsSyscallAt(next - size)) {
    return {true};
  }
  // The others are about to be made again.
  if (!IsSyscallAt(next)) return {};
  const long number = registers.number;
  if (number != SYS_futex) {
    return {std::count(std::begin(kRestartedCalls), std::end(kRestartedCalls), number) > 0, true};
  }
  const int operation = registers.arguments[1] & FUTEX_CMD_MASK;
  constexpr int kContendedLock = 2;
  return {operation == FUTEX_WAIT || operation == FUTEX_WAIT_BITSET,
          operation == FUTEX_WAIT && static_cast<int>(registers.arguments[2]) == kContendedLock,
          true};
}

// The frames of a stack, from the innermost.
struct Walk {
  _Unwind_Reason_Code Add(_Unwind_Context* frame) {
    int is_interrupted = 0;
    const uintptr_t resumes_at = _Unwind_GetIPInfo(frame, &is_interrupted);
    // The handler's frames come first.
    if (!has_begun && !(has_begun = is_interrupted)) return _URC_NO_REASON;
    const uintptr_t function = _Unwind_GetRegionStart(frame);
    const uintptr_t address = resumes_at - !is_interrupted;
    if (function == first_function || !resumes_at) {
      is_complete = true;
      has_first_function = resumes_at;
      return _URC_NORMAL_STOP;
    }
    if (own_code.Contains(address)) {
      has_own_frame = true;
    } else if (runtimes->c_library.Contains(address)) {
      if (!has_own_frame) called = function;
    } else if (runtimes->this_library.Contains(address)) {
      is_in_replacement |= !has_own_frame;
    } else if (!runtimes->cxx_runtime.Contains(address) &&
               (is_interrupted || !runtimes->sanitizer.Contains(address))) {
      has_foreign_frame = true;
    }
    return _URC_NO_REASON;
  }

  const Ranges& own_code;
  const uintptr_t first_function;
  bool has_begun;
  bool is_complete = false;
  // False for a thread that has left it, and is running its last destructors.
  bool has_first_function = false;
  bool has_own_frame = false;
  bool has_foreign_frame = false;
  bool is_in_replacement = false;
  // The function of the C library that the namespace's code has called.
  uintptr_t called = 0;
};

}  // namespace

void PrepareStackChecks() {
  [[maybe_unused]] static const bool is_prepared = (runtimes = FindRuntimes());
}

bool IsInCxxRuntime(const void* address) {
  return runtimes->cxx_runtime.Contains(reinterpret_cast<uintptr_t>(address));
}

bool IsInHostCode(const void* address) {
  return runtimes->host.Contains(reinterpret_cast<uintptr_t>(address));
}

StackVerdict CheckThisStack(const ucontext_t* context, const Ranges& own_code,
                            const void* first_function) {
  const Activity activity = context ? ActivityOf(*context) : Activity{true};
  if (!activity.waits) {
    const uintptr_t address = Registers(*context).next_instruction;
    if (own_code.Contains(address) || runtimes->delicate.Contains(address)) return {};
  }
  Walk walk{own_code, reinterpret_cast<uintptr_t>(first_function), !context};
  _Unwind_Backtrace(
      [](_Unwind_Context* frame, void* walk) { return static_cast<Walk*>(walk)->Add(frame); },
      &walk);
  const auto& plain = runtimes->plain_waits;
  const bool is_internal = activity.may_be_internal && walk.called &&
                           !std::count(plain.begin(), plain.end(), walk.called);
  // Our replacements hold no lock while they wait, unless it is for another lock.
  const bool wants_our_lock =
      activity.is_futex && walk.is_in_replacement && walk.called != runtimes->syscall;
  const bool may_hold_lock = is_internal || wants_our_lock;
  return {!walk.has_own_frame && (walk.is_complete || walk.has_foreign_frame),
          activity.waits && walk.has_first_function && !walk.has_foreign_frame && !may_hold_lock};
}

}  // namespace torch_deploy::loader
