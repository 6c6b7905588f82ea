#pragma once

#include <mutex>

#include "interpreter/loader/ending/callbacks.h"
#include "interpreter/loader/ending/gpu_resources.h"
#include "interpreter/loader/ending/heap.h"
#include "interpreter/loader/ending/mappings.h"
#include "interpreter/loader/ending/threads.h"
#include "interpreter/loader/libc_overrides/caller.h"

namespace torch_deploy::loader {

// What a namespace's libraries have taken from the process, and must give back at their end. Never
// destroy one: threads that outlive the namespace still look at it.
struct Holdings {
  explicit Holdings(const ProcessState& state);

  // Those of the namespace that this thread works for, or null.
  static Holdings* OfThisThread();

  void SetFrozen(bool is_frozen) {
    heap.SetFrozen(is_frozen);
    mappings.SetFrozen(is_frozen);
    gpu.SetFrozen(is_frozen);
  }

  Heap heap;
  Mappings mappings;
  GpuResources gpu;
  Callbacks callbacks;
  Threads threads;
};

// Guards all holdings, apart from the heap's marks. Call nothing but malloc and free under it.
// `LockHoldings(), expression` holds it for that one expression.
std::unique_lock<std::mutex> LockHoldings();

// Makes a table of replacements note what is taken. Some of ours call the ones that it has.
void AddTracking(Replacements& replacements);

}  // namespace torch_deploy::loader
