#include "interpreter/loader/libc_overrides/file_locks.h"

#include <dirent.h>
#include <pthread.h>
#include <stdio_ext.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <iterator>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "interpreter/loader/elf/descriptor.h"
#include "interpreter/loader/libc_overrides/descriptors.h"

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

struct Parked {
  int descriptor;
  Opened opened;
  // Whether no other descriptor has its description, so that open() may take it.
  bool is_free = false;
};

struct File {
  std::map<Owner, Holder> holders;
  std::vector<Parked> parked;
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
    for (const Parked& each : file.parked) close(each.descriptor);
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

// Whether a child or a duplicate may use the same description, with its position and its flock().
bool IsShared(const Opened& opened) {
  if (!opened.description || opened.owner->children.MayShare(opened.description)) return true;
  return IsDescriptionOpen(opened.description);
}

bool IsParked(const File& file, int descriptor) {
  return std::any_of(file.parked.begin(), file.parked.end(),
                     [&](const Parked& each) { return each.descriptor == descriptor; });
}

// The host can have a record lock only on a file that it has open.
bool HostHasOpen(FileId id, const File& file) {
  DIR* const folder = opendir("/proc/self/fd");
  if (!folder) return true;
  bool is_found = false;
  for (const dirent* entry; !is_found && (entry = readdir(folder));) {
    const int descriptor = atoi(entry->d_name);
    const auto is_it = [&](const auto& each) {
      return each.second.description.number() == descriptor;
    };
    is_found = !WhoOpened(descriptor).owner && IdOf(descriptor) == id &&
               !IsParked(file, descriptor) &&
               std::none_of(file.holders.begin(), file.holders.end(), is_it);
  }
  closedir(folder);
  return is_found;
}

// If so and the file has a holder, that now keeps the host from taking a lock until it is closed.
bool IsUnlocked(File& file) {
  const auto is_in_use = [](const auto& entry) { return entry.second.is_in_use; };
  if (std::any_of(file.holders.begin(), file.holders.end(), is_in_use)) return false;
  if (file.holders.empty())
    return file.parked.empty() || !IsLockedByOthers(file.parked[0].descriptor);
  const Holder& first = file.holders.begin()->second;
  return !IsLockedByOthers(first.description.number()) &&
         (first.is_borrowed || SetWholeFile(first.description.number(), F_WRLCK) == 0 ||
          errno != EAGAIN);
}

// Closes the descriptors that nobody uses, unless that may cost the host a lock.
void CloseUnused(FileId id, File& file) {
  const auto is_unused = [](const auto& entry) { return !entry.second.is_in_use; };
  if (file.parked.empty() && std::none_of(file.holders.begin(), file.holders.end(), is_unused))
    return;
  if (IsUnlocked(file) || !HostHasOpen(id, file)) {
    for (const Parked& each : std::exchange(file.parked, {})) close(each.descriptor);
    for (auto entry = file.holders.end(); entry != file.holders.begin();) {  // the first one last
      if (is_unused(*--entry)) entry = file.holders.erase(entry);
    }
  }
  for (Parked& each : file.parked) {
    if (each.is_free || IsShared(each.opened)) continue;
    // Of two that are duplicates of each other, only one may be handed out.
    const auto is_twin = [&](const Parked& other) {
      return &other != &each && other.opened.description == each.opened.description;
    };
    ReleaseDescription(each.descriptor);
    each.is_free = std::none_of(file.parked.begin(), file.parked.end(), is_twin);
    if (!each.is_free) each.opened.description = 0;
  }
}

void CloseAllUnused() {
  for (auto entry = Files().begin(); entry != Files().end();) {
    File& file = entry->second;
    CloseUnused(entry->first, file);
    entry = file.holders.empty() && file.parked.empty() ? Files().erase(entry) : std::next(entry);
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
  if (range.l_pid < 0 && file) {
    for (const auto& [rival, holder] : file->holders) {
      if (rival != owner && holder.is_in_use) range.l_pid = rival->pid();
    }
  }
  *answer = range;
  return 0;
}

}  // namespace

int LockRecord(const ProcessState& owner, int descriptor, int command, struct flock* request) {
  const std::optional<FileId> id = IdOf(descriptor);
  if (!id || !request || !owner.IsInHost()) return fcntl(descriptor, command, request);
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

int CloseFile(const ProcessState& owner, int descriptor) {
  if (!owner.IsInHost()) return close(descriptor);
  const int error_before = errno;
  const Opened opened = ForgetDescriptor(descriptor);
  const bool is_locked = IsLockedByOthers(descriptor);
  errno = error_before;
  if (!is_locked && !has_files) return close(descriptor);
  const std::optional<FileId> id = IdOf(descriptor);
  std::unique_lock guard = Guard();
  if (!id || !(is_locked || Tracked(id))) {
    guard.unlock();
    return close(descriptor);
  }
  File& file = Track(*id);
  if (IsParked(file, descriptor)) return Fail(EBADF);
  ReleaseRecords(file, &owner);
  if (IsRegular(descriptor)) {
    fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    file.parked.push_back({descriptor, opened});
  } else {
    close(descriptor);
  }
  CloseAllUnused();
  errno = error_before;
  return 0;
}

int CloseFile(const ProcessState& owner, FILE* stream) {
  // What is still in the buffer must be written under the lock.
  const bool is_flushed = __fpending(stream) == 0 || fflush(stream) == 0;
  const int descriptor = fileno(stream);
  // The stream gets another descriptor to close, so that this one can be parked.
  const bool may_park = descriptor >= 0 && owner.IsInHost() && IsLockedByOthers(descriptor);
  const int other = may_park ? open("/dev/null", O_RDWR | O_CLOEXEC) : -1;
  if (other >= 0) {
    stream->_fileno = other;
    CloseFile(owner, descriptor);
  } else {
    PrepareToClose(owner, descriptor);
  }
  return fclose(stream) == 0 && is_flushed ? 0 : EOF;
}

void PrepareToClose(const ProcessState& owner, int descriptor) {
  if (!owner.IsInHost()) return;
  ForgetDescriptor(descriptor);
  if (!has_files) return;
  const std::optional<FileId> id = IdOf(descriptor);
  const auto guard = Guard();
  File* const file = Tracked(id);
  if (!file) return;
  ReleaseRecords(*file, &owner);
  const auto is_it = [&](const Parked& each) { return each.descriptor == descriptor; };
  file->parked.erase(std::remove_if(file->parked.begin(), file->parked.end(), is_it),
                     file->parked.end());
  CloseAllUnused();
}

int TakeParked(const ProcessState& owner, int folder, const char* path, int flags) {
  constexpr int kLasting = O_ACCMODE | O_APPEND | O_DIRECT | O_NOATIME | O_NONBLOCK | O_SYNC;
  if (!has_files || flags & (O_EXCL | O_DIRECTORY | O_PATH) || !owner.IsInHost()) return -1;
  struct stat status;
  if (fstatat(folder, path, &status, flags & O_NOFOLLOW ? AT_SYMLINK_NOFOLLOW : 0)) return -1;
  const auto guard = Guard();
  File* const file = Tracked(FileId{status.st_dev, status.st_ino});
  if (!file) return -1;
  const auto found =
      std::find_if(file->parked.begin(), file->parked.end(), [&](const Parked& each) {
        return each.is_free && (fcntl(each.descriptor, F_GETFL) & kLasting) == (flags & kLasting);
      });
  if (found == file->parked.end()) return -1;
  const int descriptor = found->descriptor;
  if (flags & O_TRUNC && ftruncate(descriptor, 0) != 0) return -1;
  file->parked.erase(found);
  lseek(descriptor, 0, SEEK_SET);
  fcntl(descriptor, F_SETFD, flags & O_CLOEXEC ? FD_CLOEXEC : 0);
  return descriptor;
}

void CloseParked() {
  if (!has_files) return;
  const KeepErrno scope;
  const auto guard = Guard();
  CloseAllUnused();
}

void ForgetWaitsOf(const ProcessState& owner) {
  const auto guard = Guard();
  for (auto& [id, file] : Files()) {
    if (file.holders.count(&owner)) file.holders[&owner].waiting = 0;
  }
}

void ReleaseLocksOf(const ProcessState& owner) {
  for (const int descriptor : DescriptorsOf(owner)) {
    const uint64_t description = WhoOpened(descriptor).description;
    if (description && !owner.children.MayShare(description)) ReleaseDescription(descriptor);
  }
  const auto guard = Guard();
  for (auto& [id, file] : Files()) ReleaseRecords(file, &owner);
  CloseAllUnused();
}

}  // namespace torch_deploy::loader
