#include "interpreter/loader/libc_overrides/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio_ext.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "interpreter/loader/libc_overrides/file_locks.h"
#include "interpreter/loader/libc_overrides/openssl_config.h"

namespace torch_deploy::loader {
namespace {

int OpenAt(Caller caller, int folder, const char* path, int flags, mode_t mode) {
  if (const int parked = TakeParked(folder, path, flags); parked >= 0) return parked;
  const int descriptor = openat(folder, path, flags, mode);
  if (descriptor < 0) caller.state().NoteError(errno);
  return descriptor;
}

int Open(Caller caller, const char* path, int flags, mode_t mode) {
  return OpenAt(caller, AT_FDCWD, path, flags, mode);
}

FILE* OpenStream(Caller caller, const char* path, const char* mode) {
  FILE* const stream = fopen(path, mode);
  if (!stream) caller.state().NoteError(errno);
  return stream && IsOpensslConfig(caller, path, mode) ? WithoutRedHatOptions(stream) : stream;
}

DIR* OpenFolder(Caller caller, const char* path) {
  DIR* const folder = opendir(path);
  if (!folder) caller.state().NoteError(errno);
  return folder;
}

int Fcntl(Caller caller, int descriptor, int command, void* argument) {
  if (command == F_GETLK || command == F_SETLK || command == F_SETLKW) {
    return LockRecord(caller.state(), descriptor, command, static_cast<struct flock*>(argument));
  }
  if (command == F_OFD_SETLK || command == F_OFD_SETLKW) {
    NoteDescriptionLock(caller.state(), descriptor);
  }
  return fcntl(descriptor, command, argument);
}

int Lockf(Caller caller, int descriptor, int action, off_t size) {
  struct flock range = {F_WRLCK, SEEK_CUR, 0, size};
  switch (action) {
    case F_ULOCK:
      range.l_type = F_UNLCK;
      [[fallthrough]];
    case F_TLOCK:
      return LockRecord(caller.state(), descriptor, F_SETLK, &range);
    case F_LOCK:
      return LockRecord(caller.state(), descriptor, F_SETLKW, &range);
    case F_TEST:
      range.l_type = F_RDLCK;
      if (LockRecord(caller.state(), descriptor, F_GETLK, &range) != 0) return -1;
      if (range.l_type == F_UNLCK) return 0;
      errno = EACCES;
      return -1;
    default:
      errno = EINVAL;
      return -1;
  }
}

int Flock(Caller caller, int descriptor, int action) {
  const int result = flock(descriptor, action);
  if (result == 0) NoteDescriptionLock(caller.state(), descriptor);
  return result;
}

int Close(Caller caller, int descriptor) { return CloseFile(caller.state(), descriptor); }

int CloseStream(Caller caller, FILE* stream) {
  // What is still in the buffer must be written under the lock.
  const bool is_flushed = __fpending(stream) == 0 || fflush(stream) == 0;
  PrepareToClose(caller.state(), fileno(stream));
  return fclose(stream) == 0 && is_flushed ? 0 : EOF;
}

template <auto Function, class... Flags>
int DuplicateOnto(Caller caller, int from, int to, Flags... flags) {
  if (from != to && fcntl(from, F_GETFD) >= 0) PrepareToClose(caller.state(), to);
  return Function(from, to, flags...);
}

}  // namespace

Replacements FileReplacements() {
  return {{"__open64_2", AddressOf(Open)},
          {"__open_2", AddressOf(Open)},
          {"close", AddressOf(Close)},
          {"dup2", AddressOf(DuplicateOnto<dup2>)},
          {"dup3", AddressOf(DuplicateOnto<dup3, int>)},
          {"fclose", AddressOf(CloseStream)},
          {"fcntl", AddressOf(Fcntl)},
          {"fcntl64", AddressOf(Fcntl)},
          {"flock", AddressOf(Flock)},
          {"fopen", AddressOf(OpenStream)},
          {"fopen64", AddressOf(OpenStream)},
          {"lockf", AddressOf(Lockf)},
          {"lockf64", AddressOf(Lockf)},
          {"open", AddressOf(Open)},
          {"open64", AddressOf(Open)},
          {"openat", AddressOf(OpenAt)},
          {"openat64", AddressOf(OpenAt)},
          {"opendir", AddressOf(OpenFolder)}};
}

}  // namespace torch_deploy::loader
