#include "interpreter/loader/ending/holdings.h"

#include <pthread.h>

#include <map>

#include "interpreter/loader/ending/allocation.h"
#include "interpreter/loader/libc_overrides/process_state.h"
#include "interpreter/loader/linking/library.h"

namespace torch_deploy::loader {
namespace {

std::map<const ProcessState*, Holdings*>& AllHoldings() {
  static auto& all = *new std::map<const ProcessState*, Holdings*>;
  return all;
}

}  // namespace

Holdings::Holdings(const ProcessState& state) {
  const auto lock = LockHoldings();
  AllHoldings()[&state] = this;
}

Holdings* Holdings::OfThisThread() {
  const ProcessState* state = ProcessState::OfThisThread();
  if (!state) return nullptr;
  const auto lock = LockHoldings();
  const auto found = AllHoldings().find(state);
  return found == AllHoldings().end() ? nullptr : found->second;
}

std::unique_lock<std::mutex> LockHoldings() {
  static std::mutex mutex;
  // fork() must not hold this while it waits for a load to end.
  [[maybe_unused]] static const int registered =
      (LoaderMutex(),
       pthread_atfork([] { LoaderMutex().lock(), mutex.lock(); },
                      [] { mutex.unlock(), LoaderMutex().unlock(); }, [] { mutex.unlock(); }));
  return std::unique_lock(mutex);
}

void AddTracking(Replacements& replacements) {
  TrackAllocation(replacements);
  TrackMappings(replacements);
  TrackGpuResources(replacements);
  TrackCallbacks(replacements);
  TrackThreads(replacements);
}

}  // namespace torch_deploy::loader
