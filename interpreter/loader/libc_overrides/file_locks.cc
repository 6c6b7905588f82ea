#include "interpreter/loader/libc_overrides/file_locks.h"

#include <pthread.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <iterator>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "interpreter/loader/elf/descriptor.h"
#include "interpreter/loader/libc_overrides/signals.h"

namespace torch_deploy::loader {
namespace {

using FileId = std::pair<dev_t, ino_t>;
using Owner = const ProcessState*;

struct Holder {
  Descriptor description;
  // Whether that is the description that the owner opened, for want of another.
  bool is_borrowed = false;
  // From a lock until the owner closes the file.
  bool is_in_use = false;
  // The threads that are waiting for a lock.
  int waiting = 0;
};

struct File {
  std::map<Owner, Holder> holders;
  std::vector<int> parked;
  // The owners' descriptors that have locks of their own.
  std::map<int, Owner> self_locked;
};

// Lets the many files that nobody locks pass without the mutex.
std::atomic<bool> has_files = false;
// Recursive for the handlers of fork(), which may close files.
std::recursive_mutex mutex;

// Use under Guard().
std::map<FileId, File>& Files() {
  static auto& files = *new std::map<FileId, File>;
  return files;
}

// A child has none of its parent's record locks, and must not keep them alive.
void ForgetInChild() {
  for (const auto& [id, file] : Files()) {
    for (const int descriptor : file.parked) close(descriptor);
  }
  Files().clear();
  has_files = false;
  new (&mutex) std::recursive_mutex;
}

std::unique_lock<std::recursive_mutex> Guard() {
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, ForgetInChild);
  return std::unique_lock(mutex);
}

int Fail(int code) {
  errno = code;
  return -1;
}

std::optional<FileId> IdOf(int descriptor) {
  struct stat status;
  if (fstat(descriptor, &status) != 0) return std::nullopt;
  return FileId{status.st_dev, status.st_ino};
}

bool IsRegular(int descriptor) {
  struct stat status;
  return fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
}

File& Track(FileId id) {
  has_files = true;
  return Files()[id];
}

File* Tracked(std::optional<FileId> id) {
  const auto found = id ? Files().find(*id) : Files().end();
  return found == Files().end() ? nullptr : &found->second;
}

int SetWholeFile(int descriptor, short type) {
  struct flock whole = {type, SEEK_SET};
  return fcntl(descriptor, F_OFD_SETLK, &whole);
}

bool IsLockedByOthers(int descriptor) {
  struct flock whole = {F_WRLCK, SEEK_SET};
  return fcntl(descriptor, F_OFD_GETLK, &whole) == 0 && whole.l_type != F_UNLCK;
}

Holder NewHolder(int descriptor) {
  const std::string path = "/proc/self/fd/" + std::to_string(descriptor);
  // Opening a device has effects, and a file may have lost its permissions.
  const int own = IsRegular(descriptor) ? open(path.c_str(), O_RDWR | O_CLOEXEC) : -1;
  return {Descriptor(own >= 0 ? own : fcntl(descriptor, F_DUPFD_CLOEXEC, 0)), own < 0};
}

void ReleaseRecords(File& file, Owner owner) {
  const auto found = file.holders.find(owner);
  if (found == file.holders.end()) return;
  Holder& holder = found->second;
  SetWholeFile(holder.description.number(), F_UNLCK);
  holder.is_in_use = holder.waiting > 0;
}

void ReleaseDescription(int descriptor) {
  flock(descriptor, LOCK_UN);
  SetWholeFile(descriptor, F_UNLCK);
}

// Closes our descriptors of the file, unless it may have a lock.
void CloseIfUnlocked(File& file) {
  const auto is_in_use = [](const auto& entry) { return entry.second.is_in_use; };
  if (std::any_of(file.holders.begin(), file.holders.end(), is_in_use)) return;
  if (file.holders.empty()) {
    if (!file.parked.empty() && IsLockedByOthers(file.parked[0])) return;
  } else {
    // Its lock keeps the host from taking one, until it is closed as the last.
    const Holder& first = file.holders.begin()->second;
    if (IsLockedByOthers(first.description.number())) return;
    if (!first.is_borrowed && SetWholeFile(first.description.number(), F_WRLCK) != 0 &&
        errno == EAGAIN) {
      return;
    }
  }
  for (const int descriptor : std::exchange(file.parked, {})) close(descriptor);
  while (!file.holders.empty()) file.holders.erase(std::prev(file.holders.end()));
}

void CloseAllUnlocked() {
  for (auto entry = Files().begin(); entry != Files().end();) {
    File& file = entry->second;
    CloseIfUnlocked(file);
    const bool is_done = file.holders.empty() && file.parked.empty() && file.self_locked.empty();
    entry = is_done ? Files().erase(entry) : std::next(entry);
  }
  has_files = !Files().empty();
}

bool MayLock(int descriptor, short type) {
  const int flags = fcntl(descriptor, F_GETFL), mode = flags & O_ACCMODE;
  return flags >= 0 && !(flags & O_PATH) && !(type == F_RDLCK && mode == O_WRONLY) &&
         !(type == F_WRLCK && mode == O_RDONLY);
}

int FindConflict(File* file, Owner owner, int descriptor, struct flock range,
                 struct flock* answer) {
  const bool has_holder = file && file->holders.count(owner);
  const int asker = has_holder ? file->holders[owner].description.number() : descriptor;
  if (fcntl(asker, F_OFD_GETLK, &range) != 0) return -1;
  if (range.l_type == F_UNLCK) {
    answer->l_type = F_UNLCK;
    return 0;
  }
  // Linux names no process for the lock of a description.
  const auto is_rival = [&](const auto& each) {
    return each.first != owner && each.second.is_in_use;
  };
  if (range.l_pid < 0 && file &&
      std::any_of(file->holders.begin(), file->holders.end(), is_rival)) {
    range.l_pid = getpid();
  }
  *answer = range;
  return 0;
}

}  // namespace

int LockRecord(const ProcessState& owner, int descriptor, int command, struct flock* request) {
  const std::optional<FileId> id = IdOf(descriptor);
  if (!id || !request || !IsInHost()) return fcntl(descriptor, command, request);
  struct flock range = *request;
  range.l_pid = 0;
  if (range.l_whence == SEEK_CUR) {  // The holder has a position of its own.
    range.l_whence = SEEK_SET;
    range.l_start += std::max<off_t>(lseek(descriptor, 0, SEEK_CUR), 0);
  }
  std::unique_lock guard = Guard();
  if (command == F_GETLK) return FindConflict(Tracked(id), &owner, descriptor, range, request);
  if (!MayLock(descriptor, range.l_type)) return Fail(EBADF);

  File& file = Track(*id);
  if (!file.holders.count(&owner)) {
    Holder made = NewHolder(descriptor);
    if (made.description.number() < 0) return -1;
    file.holders.emplace(&owner, std::move(made));
  }
  Holder& holder = file.holders[&owner];
  holder.is_in_use = true;
  if (command == F_SETLK) return fcntl(holder.description.number(), F_OFD_SETLK, &range);
  ++holder.waiting;
  guard.unlock();
  const int result = fcntl(holder.description.number(), F_OFD_SETLKW, &range);
  guard.lock();
  --holder.waiting;
  return result;
}

void NoteDescriptionLock(const ProcessState& owner, int descriptor) {
  const std::optional<FileId> id = IdOf(descriptor);
  if (!id || !IsInHost()) return;
  const auto guard = Guard();
  Track(*id).self_locked[descriptor] = &owner;
}

int CloseFile(const ProcessState& owner, int descriptor) {
  const int error_before = errno;
  const bool is_locked = IsLockedByOthers(descriptor);
  errno = error_before;
  if (!(is_locked || has_files) || !IsInHost()) return close(descriptor);
  const std::optional<FileId> id = IdOf(descriptor);
  std::unique_lock guard = Guard();
  if (!id || !(is_locked || Tracked(id))) {
    guard.unlock();
    return close(descriptor);
  }
  File& file = Track(*id);
  if (std::count(file.parked.begin(), file.parked.end(), descriptor)) return Fail(EBADF);
  ReleaseRecords(file, &owner);
  const bool is_self_locked = file.self_locked.erase(descriptor);
  if (IsRegular(descriptor)) {
    file.parked.push_back(descriptor);
  } else {
    close(descriptor);
  }
  CloseAllUnlocked();
  if (File* left = Tracked(id);
      left && !left->parked.empty() && left->parked.back() == descriptor) {
    fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    if (is_self_locked) ReleaseDescription(descriptor);
  }
  errno = error_before;
  return 0;
}

void PrepareToClose(const ProcessState& owner, int descriptor) {
  if (!has_files || !IsInHost()) return;
  const std::optional<FileId> id = IdOf(descriptor);
  const auto guard = Guard();
  File* const file = Tracked(id);
  if (!file) return;
  ReleaseRecords(*file, &owner);
  file->self_locked.erase(descriptor);
  file->parked.erase(std::remove(file->parked.begin(), file->parked.end(), descriptor),
                     file->parked.end());
  CloseAllUnlocked();
}

int TakeParked(int folder, const char* path, int flags) {
  constexpr int kLasting = O_ACCMODE | O_APPEND | O_DIRECT | O_NOATIME | O_NONBLOCK | O_SYNC;
  if (!has_files || flags & (O_EXCL | O_DIRECTORY | O_PATH) || !IsInHost()) return -1;
  struct stat status;
  if (fstatat(folder, path, &status, flags & O_NOFOLLOW ? AT_SYMLINK_NOFOLLOW : 0)) return -1;
  const auto guard = Guard();
  File* const file = Tracked(FileId{status.st_dev, status.st_ino});
  if (!file) return -1;
  const auto found = std::find_if(file->parked.begin(), file->parked.end(), [&](int each) {
    return (fcntl(each, F_GETFL) & kLasting) == (flags & kLasting);
  });
  if (found == file->parked.end() || (flags & O_TRUNC && ftruncate(*found, 0) != 0)) return -1;
  const int descriptor = *found;
  file->parked.erase(found);
  lseek(descriptor, 0, SEEK_SET);
  fcntl(descriptor, F_SETFD, flags & O_CLOEXEC ? FD_CLOEXEC : 0);
  return descriptor;
}

void ReleaseLocksOf(const ProcessState& owner) {
  const auto guard = Guard();
  for (auto& [id, file] : Files()) {
    ReleaseRecords(file, &owner);
    for (auto entry = file.self_locked.begin(); entry != file.self_locked.end();) {
      const bool is_owners = entry->second == &owner;
      if (is_owners && IdOf(entry->first) == id) ReleaseDescription(entry->first);
      entry = is_owners ? file.self_locked.erase(entry) : std::next(entry);
    }
  }
  CloseAllUnlocked();
}

}  // namespace torch_deploy::loader
