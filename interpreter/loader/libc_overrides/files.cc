#include "interpreter/loader/libc_overrides/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <iterator>
#include <string_view>

#include "interpreter/loader/libc_overrides/descriptors.h"
#include "interpreter/loader/libc_overrides/file_locks.h"
#include "interpreter/loader/libc_overrides/identity.h"
#include "interpreter/loader/libc_overrides/openssl_config.h"

namespace torch_deploy::loader {
namespace {

// Where the caller has redirected a standard stream, its name leads to the new target.
class Path {
 public:
  Path(Caller caller, const char* path) : path_(path) {
    constexpr std::string_view kNames[][3] = {{"/dev/stdin", "/dev/fd/0", "/proc/self/fd/0"},
                                              {"/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"},
                                              {"/dev/stderr", "/dev/fd/2", "/proc/self/fd/2"}};
    for (int standard = 0; path && IsStandard(standard); ++standard) {
      const int real = caller.state().streams.Real(standard);
      const auto& names = kNames[standard];
      if (real == standard || !std::count(std::begin(names), std::end(names), path)) continue;
      snprintf(own_, sizeof own_, "/proc/self/fd/%d", real);
      path_ = own_;
    }
  }

  const char* get() const { return path_; }

 private:
  const char* path_;
  char own_[32];
};

int OpenAt(Caller caller, int folder, const char* path, int flags, mode_t mode) {
  int descriptor = TakeParked(caller.state(), folder, path, flags);
  if (descriptor < 0) descriptor = OpenProcessFile(path, flags);
  if (descriptor < 0) descriptor = openat(folder, Path(caller, path).get(), flags, mode);
  return NoteOpened(caller.state(), descriptor);
}

int Open(Caller caller, const char* path, int flags, mode_t mode) {
  return OpenAt(caller, AT_FDCWD, path, flags, mode);
}

int Creat(Caller caller, const char* path, mode_t mode) {
  return Open(caller, path, O_CREAT | O_WRONLY | O_TRUNC, mode);
}

FILE* NoteOpenedStream(Caller caller, FILE* stream) {
  const int descriptor = NoteOpened(caller.state(), stream ? fileno(stream) : -1);
  if (stream) NoteStream(descriptor, stream);
  return stream;
}

FILE* OpenStream(Caller caller, const char* path, const char* mode) {
  FILE* const stream = fopen(Path(caller, path).get(), mode);
  if (stream && IsOpensslConfig(caller, path, mode)) return WithoutRedHatOptions(stream);
  return NoteOpenedStream(caller, stream);
}

FILE* TemporaryStream(Caller caller) { return NoteOpenedStream(caller, tmpfile()); }

FILE* StreamOf(Caller caller, int descriptor, const char* mode) {
  const int real = caller.state().streams.Real(descriptor);
  FILE* const stream = fdopen(real, mode);
  if (stream) NoteStream(real, stream);
  return stream;
}

FILE* ReopenStream(Caller caller, const char* path, const char* mode, FILE* stream) {
  ProcessState& state = caller.state();
  if (!state.IsInHost()) return freopen(path, mode, stream);
  if (stream != stdout && stream != stderr) {
    ForgetDescriptor(fileno(stream));
    return NoteOpenedStream(caller, freopen(path, mode, stream));
  }
  if (!path) return stream;
  FILE* const target = fopen(path, mode);
  if (!target) return nullptr;
  const int result = state.streams.Redirect(fileno(target), fileno(stream));
  fclose(target);
  return result < 0 ? nullptr : stream;
}

DIR* OpenFolder(Caller caller, const char* path) {
  DIR* const folder = opendir(path);
  const int descriptor = NoteOpened(caller.state(), folder ? dirfd(folder) : -1);
  NoteStream(descriptor, nullptr, folder);
  return folder;
}

DIR* FolderOf(int descriptor) {
  DIR* const folder = fdopendir(descriptor);
  if (folder) NoteStream(descriptor, nullptr, folder);
  return folder;
}

int CloseFolder(Caller caller, DIR* folder) {
  if (folder) PrepareToClose(caller.state(), dirfd(folder));
  return folder ? closedir(folder) : Fail(EINVAL);
}

int Fcntl(Caller caller, int descriptor, int command, void* argument) {
  ProcessState& state = caller.state();
  const int real = state.streams.Real(descriptor);
  if (command == F_GETLK || command == F_SETLK || command == F_SETLKW) {
    return LockRecord(state, real, command, static_cast<struct flock*>(argument));
  }
  if (command == F_DUPFD || command == F_DUPFD_CLOEXEC) {
    return NoteDuplicate(state, real, fcntl(real, command, argument));
  }
  // This gives it to the host, so that it outlasts the namespace.
  if (command == F_SETOWN && pid_t(intptr_t(argument)) == state.host && state.IsInHost()) {
    return ForgetDescriptor(real), 0;
  }
  // A child inherits a redirected stream under its standard number only.
  if (real != descriptor && (command == F_GETFD || command == F_SETFD)) return 0;
  return fcntl(real, command, argument);
}

int Lockf(Caller caller, int descriptor, int action, off_t size) {
  struct flock range = {F_WRLCK, SEEK_CUR, 0, size};
  switch (action) {
    case F_ULOCK:
      range.l_type = F_UNLCK;
      [[fallthrough]];
    case F_TLOCK:
      return Fcntl(caller, descriptor, F_SETLK, &range);
    case F_LOCK:
      return Fcntl(caller, descriptor, F_SETLKW, &range);
    case F_TEST:
      range.l_type = F_RDLCK;
      if (Fcntl(caller, descriptor, F_GETLK, &range) != 0) return -1;
      return range.l_type == F_UNLCK ? 0 : Fail(EACCES);
    default:
      return Fail(EINVAL);
  }
}

bool IsOwnStandard(Caller caller, int descriptor) {
  return IsStandard(descriptor) && !WhoOpened(descriptor).owner && caller.state().IsInHost();
}

int Close(Caller caller, int descriptor) {
  if (!IsOwnStandard(caller, descriptor)) return CloseFile(caller.state(), descriptor);
  return caller.state().streams.Redirect(OpenUnusable().number(), descriptor) < 0 ? -1 : 0;
}

int CloseStream(Caller caller, FILE* stream) {
  if ((stream == stdin || stream == stdout || stream == stderr) && caller.state().IsInHost()) {
    return Close(caller, fileno(stream));
  }
  return CloseFile(caller.state(), stream);
}

int Duplicate(Caller caller, int descriptor) { return Fcntl(caller, descriptor, F_DUPFD, nullptr); }

template <auto Function, class... Flags>
int DuplicateOnto(Caller caller, int from, int to, Flags... flags) {
  ProcessState& state = caller.state();
  if (from == to) return Function(from, to, flags...);
  from = state.streams.Real(from);
  if (IsOwnStandard(caller, to)) return state.streams.Redirect(from, to);
  if (fcntl(from, F_GETFD) >= 0) PrepareToClose(state, to);
  return NoteDuplicate(state, from, Function(from, to, flags...));
}

int Tgkill(Caller caller, pid_t pid, pid_t thread, int number) {
  const ProcessState& state = caller.state();
  return syscall(SYS_tgkill, pid == state.pid() ? state.host : pid, thread, number);
}

// Some libraries go round the C library, as libuv does to close a file.
long Syscall(Caller caller, long number, long a, long b, long c, long d, long e, long f) {
  constexpr long kIoUringSetup = 425, kPidfdOpen = 434;
  switch (number) {
    case SYS_close:
      return Close(caller, a);
    case SYS_getpid:
      return Getpid(caller);
    case SYS_tgkill:
      return Tgkill(caller, a, b, c);
    case SYS_accept4:
    case SYS_epoll_create1:
    case SYS_eventfd2:
    case SYS_memfd_create:
    case kIoUringSetup:
    case kPidfdOpen:
      return NoteOpened(caller.state(), syscall(number, a, b, c, d));
    default:
      return syscall(number, a, b, c, d, e, f);
  }
}

}  // namespace

Replacements FileReplacements() {
  return {{"__open64_2", AddressOf(Open)},
          {"__open_2", AddressOf(Open)},
          {"close", AddressOf(Close)},
          {"closedir", AddressOf(CloseFolder)},
          {"creat", AddressOf(Creat)},
          {"creat64", AddressOf(Creat)},
          {"dup", AddressOf(Duplicate)},
          {"dup2", AddressOf(DuplicateOnto<dup2>)},
          {"dup3", AddressOf(DuplicateOnto<dup3, int>)},
          {"fclose", AddressOf(CloseStream)},
          {"fcntl", AddressOf(Fcntl)},
          {"fcntl64", AddressOf(Fcntl)},
          {"fdopen", AddressOf(StreamOf)},
          {"fdopendir", AddressOf(FolderOf)},
          {"fopen", AddressOf(OpenStream)},
          {"fopen64", AddressOf(OpenStream)},
          {"freopen", AddressOf(ReopenStream)},
          {"freopen64", AddressOf(ReopenStream)},
          {"lockf", AddressOf(Lockf)},
          {"lockf64", AddressOf(Lockf)},
          {"open", AddressOf(Open)},
          {"open64", AddressOf(Open)},
          {"openat", AddressOf(OpenAt)},
          {"openat64", AddressOf(OpenAt)},
          {"opendir", AddressOf(OpenFolder)},
          {"syscall", AddressOf(Syscall)},
          {"tgkill", AddressOf(Tgkill)},
          {"tmpfile", AddressOf(TemporaryStream)},
          {"tmpfile64", AddressOf(TemporaryStream)}};
}

}  // namespace torch_deploy::loader
