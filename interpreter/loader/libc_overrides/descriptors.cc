#include "interpreter/loader/libc_overrides/descriptors.h"

#include <fcntl.h>
#include <pthread.h>
#include <pty.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/timerfd.h>

#include <cstdlib>
#include <cstring>

#include "interpreter/loader/libc_overrides/file_locks.h"
#include "interpreter/loader/libc_overrides/process_state.h"

namespace torch_deploy::loader {
namespace {

// Only the thread that holds a descriptor writes its entry, and the owner last.
struct Entry {
  std::atomic<ProcessState*> owner;
  std::atomic<uint64_t> description;
  std::atomic<FILE*> stream;
  std::atomic<DIR*> folder;
  // Somebody else may have closed it, and the number may have been used again.
  std::atomic<dev_t> device;
  std::atomic<ino_t> inode;
};

// It takes no lock, as signal handlers open and close files. It covers Linux's default fs.nr_open.
constexpr int kChunkSize = 1024, kChunks = 1024;
std::atomic<Entry*> chunks[kChunks];
std::atomic<uint64_t> newest_description;

Entry* EntryOf(int descriptor, bool creates = false) {
  if (descriptor < 0 || descriptor >= kChunkSize * kChunks) return nullptr;
  std::atomic<Entry*>& chunk = chunks[descriptor / kChunkSize];
  if (!chunk && creates) {
    Entry *const made = new Entry[kChunkSize](), *none = nullptr;
    if (!chunk.compare_exchange_strong(none, made)) delete[] made;
  }
  return chunk ? chunk + descriptor % kChunkSize : nullptr;
}

int Note(ProcessState& owner, int descriptor, uint64_t description) {
  if (descriptor < 0) return owner.NoteError(errno), descriptor;
  // A child of vfork() shares this table, but not the descriptors.
  Entry* const entry = owner.IsInHost() ? EntryOf(descriptor, true) : nullptr;
  struct stat status;
  if (!entry || fstat(descriptor, &status) != 0) return descriptor;
  entry->description = description;
  entry->stream = nullptr;
  entry->folder = nullptr;
  entry->device = status.st_dev;
  entry->inode = status.st_ino;
  entry->owner = &owner;
  return descriptor;
}

bool IsUnchanged(const Entry& entry, int descriptor) {
  struct stat status;
  return fstat(descriptor, &status) == 0 && status.st_dev == entry.device &&
         status.st_ino == entry.inode;
}

template <class Test, class Action>
void ForEach(Test test, Action action) {
  for (int chunk = 0; chunk < kChunks; ++chunk) {
    for (int index = 0; chunks[chunk] && index < kChunkSize; ++index) {
      const int descriptor = chunk * kChunkSize + index;
      const Entry& entry = chunks[chunk][index];
      if (test(entry) && IsUnchanged(entry, descriptor)) action(descriptor);
    }
  }
}

template <class Test>
std::vector<int> Select(Test test) {
  std::vector<int> found;
  ForEach(test, [&](int descriptor) { found.push_back(descriptor); });
  return found;
}

// A forked child would keep other namespaces' pipes, sockets and flocks open. Their numbers stay
// taken, as exit() writes what is in their streams' buffers. It must not allocate: another thread
// may have held the allocator's lock at the fork.
void DisconnectOthersInChild() {
  const KeepErrno scope;
  const ProcessState* const own = ProcessState::OfThisThread();
  const Descriptor unusable = OpenUnusable();
  const auto is_others = [&](const Entry& each) { return each.owner && each.owner != own; };
  ForEach(is_others, [&](int descriptor) {
    ForgetDescriptor(descriptor);
    dup3(unusable.number(), descriptor, O_CLOEXEC);
  });
}

template <auto Function, class... Arguments>
int Make(Caller caller, Arguments... arguments) {
  return NoteOpened(caller.state(), Function(arguments...));
}

int NoteBoth(Caller caller, int result, int first, int second) {
  if (result != 0) return NoteOpened(caller.state(), -1);
  NoteOpened(caller.state(), first);
  NoteOpened(caller.state(), second);
  return 0;
}

int Pipe2(Caller caller, int* ends, int flags) {
  const int result = pipe2(ends, flags);
  return NoteBoth(caller, result, ends[0], ends[1]);
}

int Pipe(Caller caller, int* ends) { return Pipe2(caller, ends, 0); }

int Socketpair(Caller caller, int domain, int type, int protocol, int* ends) {
  const int result = socketpair(domain, type, protocol, ends);
  return NoteBoth(caller, result, ends[0], ends[1]);
}

int Openpty(Caller caller, int* master, int* terminal, char* name, const termios* modes,
            const winsize* size) {
  const int result = openpty(master, terminal, name, modes, size);
  return NoteBoth(caller, result, *master, *terminal);
}

ssize_t Recvmsg(Caller caller, int socket, msghdr* message, int flags) {
  const ssize_t size = recvmsg(socket, message, flags);
  if (size < 0) return size;
  for (cmsghdr* part = CMSG_FIRSTHDR(message); part; part = CMSG_NXTHDR(message, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= part->cmsg_len; at += sizeof(int)) {
      int received;
      memcpy(&received, CMSG_DATA(part) + at, sizeof received);
      Note(caller.state(), received, 0);
    }
  }
  return size;
}

}  // namespace

Descriptor OpenUnusable() { return Descriptor(open("/dev/null", O_PATH | O_CLOEXEC)); }

uint64_t NewestDescription() { return newest_description; }

int NoteOpened(ProcessState& owner, int descriptor) {
  return Note(owner, descriptor, ++newest_description);
}

int NoteDuplicate(ProcessState& owner, int original, int descriptor) {
  return Note(owner, descriptor, WhoOpened(original).description);
}

void NoteStream(int descriptor, FILE* stream, DIR* folder) {
  if (Entry* const entry = EntryOf(descriptor)) entry->stream = stream, entry->folder = folder;
}

Opened WhoOpened(int descriptor) {
  const Entry* const entry = EntryOf(descriptor);
  ProcessState* const owner = entry ? entry->owner.load() : nullptr;
  return owner ? Opened{owner, entry->description, entry->stream, entry->folder} : Opened{};
}

Opened ForgetDescriptor(int descriptor) {
  const Opened opened = WhoOpened(descriptor);
  if (opened.owner) EntryOf(descriptor)->owner = nullptr;
  return opened;
}

bool IsDescriptionOpen(uint64_t description) {
  return !Select([&](const Entry& each) {
            return each.owner && each.description == description;
          }).empty();
}

std::vector<int> DescriptorsOf(const ProcessState& owner) {
  return Select([&](const Entry& each) { return each.owner == &owner; });
}

void CloseDescriptorsOf(ProcessState& owner) {
  for (const int descriptor : DescriptorsOf(owner)) {
    const Opened opened = WhoOpened(descriptor);
    if (opened.folder) {
      ForgetDescriptor(descriptor);
      closedir(opened.folder);
    } else {
      opened.stream ? CloseFile(owner, opened.stream) : CloseFile(owner, descriptor);
    }
  }
}

Replacements DescriptorReplacements() {
  pthread_atfork(nullptr, nullptr, DisconnectOthersInChild);
  using Text = const char*;
  return {
      {"accept", AddressOf(Make<accept, int, sockaddr*, socklen_t*>)},
      {"accept4", AddressOf(Make<accept4, int, sockaddr*, socklen_t*, int>)},
      {"epoll_create", AddressOf(Make<epoll_create, int>)},
      {"epoll_create1", AddressOf(Make<epoll_create1, int>)},
      {"eventfd", AddressOf(Make<eventfd, unsigned, int>)},
      {"inotify_init", AddressOf(Make<inotify_init>)},
      {"inotify_init1", AddressOf(Make<inotify_init1, int>)},
      {"memfd_create", AddressOf(Make<memfd_create, Text, unsigned>)},
      {"mkostemp", AddressOf(Make<mkostemp, char*, int>)},
      {"mkostemp64", AddressOf(Make<mkostemp, char*, int>)},
      {"mkstemp", AddressOf(Make<mkstemp, char*>)},
      {"mkstemp64", AddressOf(Make<mkstemp, char*>)},
      {"mkstemps", AddressOf(Make<mkstemps, char*, int>)},
      {"mkstemps64", AddressOf(Make<mkstemps, char*, int>)},
      {"openpty", AddressOf(Openpty)},
      {"pipe", AddressOf(Pipe)},
      {"pipe2", AddressOf(Pipe2)},
      {"posix_openpt", AddressOf(Make<posix_openpt, int>)},
      {"recvmsg", AddressOf(Recvmsg)},
      {"shm_open", AddressOf(Make<shm_open, Text, int, mode_t>)},
      {"socket", AddressOf(Make<socket, int, int, int>)},
      {"socketpair", AddressOf(Socketpair)},
      {"timerfd_create", AddressOf(Make<timerfd_create, int, int>)},
  };
}

}  // namespace torch_deploy::loader
