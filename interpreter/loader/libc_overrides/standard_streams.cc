#include "interpreter/loader/libc_overrides/standard_streams.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <termios.h>

#include <algorithm>
#include <cstdarg>
#include <cstring>
#include <vector>

#include "interpreter/loader/libc_overrides/process_state.h"

// What -D_FORTIFY_SOURCE makes of vfprintf. With the flag 0 it is vfprintf.
extern "C" int __vfprintf_chk(FILE*, int flag, const char*, va_list);

namespace torch_deploy::loader {
namespace {

// Until then, every call passes without a look at its thread.
std::atomic<bool> is_any_redirected = false;

template <class Place>
Place Real(Place place) {
  const ProcessState* const state = is_any_redirected ? ProcessState::OfThisThread() : nullptr;
  return state ? state->streams.Real(place) : place;
}

template <auto Function, class... Arguments>
auto OnDescriptor(int descriptor, Arguments... arguments) {
  return Function(Real(descriptor), arguments...);
}

int OldFstat(int, int descriptor, struct stat* status) { return fstat(Real(descriptor), status); }

int EpollCtl(int poller, int operation, int descriptor, epoll_event* event) {
  return epoll_ctl(poller, operation, Real(descriptor), event);
}

int Poll(pollfd* asked, nfds_t count, int timeout) {
  const auto is_redirected = [](const pollfd& each) { return Real(each.fd) != each.fd; };
  if (!is_any_redirected || std::none_of(asked, asked + count, is_redirected)) {
    return poll(asked, count, timeout);
  }
  std::vector<pollfd> real(asked, asked + count);
  for (pollfd& each : real) each.fd = Real(each.fd);
  const int result = poll(real.data(), count, timeout);
  for (nfds_t at = 0; at < count; ++at) asked[at].revents = real[at].revents;
  return result;
}

int Select(int count, fd_set* reading, fd_set* writing, fd_set* failing, timeval* timeout) {
  if (count > FD_SETSIZE || (Real(0) == 0 && Real(1) == 1 && Real(2) == 2)) {
    return select(count, reading, writing, failing, timeout);
  }
  fd_set* const asked[] = {reading, writing, failing};
  fd_set real[3] = {};
  for (int set = 0; set < 3; ++set) {
    for (int each = 0; asked[set] && each < count; ++each) {
      if (!FD_ISSET(each, asked[set])) continue;
      if (Real(each) >= FD_SETSIZE) return Fail(EINVAL);
      FD_SET(Real(each), &real[set]);
    }
  }
  const int result = select(FD_SETSIZE, &real[0], &real[1], &real[2], timeout);
  for (int set = 0; result >= 0 && set < 3; ++set) {
    for (int each = 0; asked[set] && each < count; ++each) {
      if (FD_ISSET(each, asked[set]) && !FD_ISSET(Real(each), &real[set])) FD_CLR(each, asked[set]);
    }
  }
  return result;
}

size_t Fwrite(const void* data, size_t size, size_t count, FILE* stream) {
  return fwrite(data, size, count, Real(stream));
}

int Fputs(const char* text, FILE* stream) { return fputs(text, Real(stream)); }
int Fputc(int character, FILE* stream) { return fputc(character, Real(stream)); }
int Putchar(int character) { return Fputc(character, stdout); }
int Puts(const char* text) { return fprintf(Real(stdout), "%s\n", text); }

void Perror(const char* text) {
  const bool has_text = text && *text;
  fprintf(Real(stderr), "%s%s%m\n", has_text ? text : "", has_text ? ": " : "");
}

int CheckedVfprintf(FILE* stream, int flag, const char* format, va_list arguments) {
  return __vfprintf_chk(Real(stream), flag, format, arguments);
}

int Vfprintf(FILE* stream, const char* format, va_list arguments) {
  return CheckedVfprintf(stream, 0, format, arguments);
}

int CheckedVprintf(int flag, const char* format, va_list arguments) {
  return CheckedVfprintf(stdout, flag, format, arguments);
}

int Vprintf(const char* format, va_list arguments) { return Vfprintf(stdout, format, arguments); }

// printf() from vprintf(), and so on.
template <auto Function, class... Leading>
int Variadic(Leading... leading, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int result = Function(leading..., format, arguments);
  va_end(arguments);
  return result;
}

template <auto Function, class... Leading>
void* AddressOfVariadic() {
  int (*const function)(Leading..., const char*, ...) = Variadic<Function, Leading...>;
  return AddressOf(function);
}

// The streams outlive a namespace, so they must not get a buffer of its memory.
int Setvbuf(FILE* stream, char* buffer, int mode, size_t size) {
  const bool is_hosts = stream == stdin || stream == stdout || stream == stderr;
  return setvbuf(stream, is_hosts && ProcessState::OfThisThread() ? nullptr : buffer, mode, size);
}

FILE* UnbufferedStream(std::atomic<int>& descriptor) {
  cookie_io_functions_t functions = {};
  functions.write = [](void* cookie, const char* data, size_t size) -> ssize_t {
    size_t done = 0;
    for (ssize_t count = 0; done < size && (count >= 0 || errno == EINTR);
         done += count > 0 ? count : 0) {
      count = write(*static_cast<std::atomic<int>*>(cookie), data + done, size - done);
    }
    return done;
  };
  FILE* const stream = fopencookie(&descriptor, "w", functions);
  if (stream) setvbuf(stream, nullptr, _IONBF, 0);
  return stream;
}

}  // namespace

FILE* StandardStreams::Real(FILE* stream) const {
  FILE* const own = stream == stdout   ? streams_[1].load()
                    : stream == stderr ? streams_[2].load()
                                       : nullptr;
  return own && getpid() == host_ ? own : stream;
}

int StandardStreams::Redirect(int from, int standard) {
  if (real_[standard] == standard) {
    const int own = fcntl(from, F_DUPFD_CLOEXEC, 3);
    if (own < 0) return -1;
    is_any_redirected = true;
    if (int expected = standard; real_[standard].compare_exchange_strong(expected, own)) {
      if (standard != STDIN_FILENO) streams_[standard] = UnbufferedStream(real_[standard]);
      return standard;
    }
    close(own);
  }
  return from == real_[standard] || dup3(from, real_[standard], O_CLOEXEC) >= 0 ? standard : -1;
}

void StandardStreams::InstallInChild() const {
  for (int standard = 0; IsStandard(standard); ++standard) {
    if (real_[standard] != standard) dup2(real_[standard], standard);
  }
}

void StandardStreams::Close() {
  for (int standard = 0; IsStandard(standard); ++standard) {
    if (FILE* const stream = streams_[standard].exchange(nullptr)) fclose(stream);
    if (const int own = real_[standard].exchange(standard); own != standard) close(own);
  }
}

Replacements StandardStreamReplacements() {
  Replacements all = {
      {"__fprintf_chk", AddressOfVariadic<CheckedVfprintf, FILE*, int>()},
      {"__fxstat", AddressOf(OldFstat)},
      {"__printf_chk", AddressOfVariadic<CheckedVprintf, int>()},
      {"__vfprintf_chk", AddressOf(CheckedVfprintf)},
      {"__vprintf_chk", AddressOf(CheckedVprintf)},
      {"epoll_ctl", AddressOf(EpollCtl)},
      {"fchmod", AddressOf(OnDescriptor<fchmod, mode_t>)},
      {"fdatasync", AddressOf(OnDescriptor<fdatasync>)},
      {"flock", AddressOf(OnDescriptor<flock, int>)},
      {"fprintf", AddressOfVariadic<Vfprintf, FILE*>()},
      {"fputc", AddressOf(Fputc)},
      {"fputs", AddressOf(Fputs)},
      {"fstat", AddressOf(OnDescriptor<fstat, struct stat*>)},
      {"fsync", AddressOf(OnDescriptor<fsync>)},
      {"ftruncate", AddressOf(OnDescriptor<ftruncate, off_t>)},
      {"fwrite", AddressOf(Fwrite)},
      {"ioctl", AddressOf(OnDescriptor<ioctl, unsigned long, void*>)},
      {"isatty", AddressOf(OnDescriptor<isatty>)},
      {"lseek", AddressOf(OnDescriptor<lseek, off_t, int>)},
      {"perror", AddressOf(Perror)},
      {"poll", AddressOf(Poll)},
      {"pread", AddressOf(OnDescriptor<pread, void*, size_t, off_t>)},
      {"printf", AddressOfVariadic<Vprintf>()},
      {"putchar", AddressOf(Putchar)},
      {"puts", AddressOf(Puts)},
      {"pwrite", AddressOf(OnDescriptor<pwrite, const void*, size_t, off_t>)},
      {"read", AddressOf(OnDescriptor<read, void*, size_t>)},
      {"readv", AddressOf(OnDescriptor<readv, const iovec*, int>)},
      {"select", AddressOf(Select)},
      {"sendfile", AddressOf(OnDescriptor<sendfile, int, off_t*, size_t>)},
      {"setvbuf", AddressOf(Setvbuf)},
      {"tcgetattr", AddressOf(OnDescriptor<tcgetattr, termios*>)},
      {"tcsetattr", AddressOf(OnDescriptor<tcsetattr, int, const termios*>)},
      {"vfprintf", AddressOf(Vfprintf)},
      {"vprintf", AddressOf(Vprintf)},
      {"write", AddressOf(OnDescriptor<write, const void*, size_t>)},
      {"writev", AddressOf(OnDescriptor<writev, const iovec*, int>)},
  };
  for (const auto& [alias, name] : {std::pair{"_IO_putc", "fputc"},
                                    {"__fxstat64", "__fxstat"},
                                    {"fstat64", "fstat"},
                                    {"ftruncate64", "ftruncate"},
                                    {"lseek64", "lseek"},
                                    {"pread64", "pread"},
                                    {"putc", "fputc"},
                                    {"pwrite64", "pwrite"},
                                    {"sendfile64", "sendfile"}}) {
    all[alias] = all[name];
  }
  return all;
}

}  // namespace torch_deploy::loader
