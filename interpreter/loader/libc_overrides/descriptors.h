// Which namespace has opened each descriptor, so that its end can close them.
#pragma once

#include <dirent.h>

#include <cstdint>
#include <cstdio>
#include <vector>

#include "interpreter/loader/elf/descriptor.h"
#include "interpreter/loader/libc_overrides/caller.h"

namespace torch_deploy::loader {

// What is known of a descriptor. One that a shared library or the host opened has no owner.
struct Opened {
  ProcessState* owner = nullptr;
  // Numbers the open file descriptions in order. A duplicate has its original's, which is 0 if that
  // had no owner.
  uint64_t description = 0;
  // Whichever of these closes it.
  FILE* stream = nullptr;
  DIR* folder = nullptr;
};

// Reading and writing it fail as they do with a closed descriptor.
Descriptor OpenUnusable();

uint64_t NewestDescription();

// Each takes the result of the call that made the descriptor, which may have failed, and returns
// it.
int NoteOpened(ProcessState& owner, int descriptor);
int NoteDuplicate(ProcessState& owner, int original, int descriptor);
void NoteStream(int descriptor, FILE* stream, DIR* folder = nullptr);

Opened WhoOpened(int descriptor);
// Call before closing it.
Opened ForgetDescriptor(int descriptor);
bool IsDescriptionOpen(uint64_t description);
std::vector<int> DescriptorsOf(const ProcessState& owner);
void CloseDescriptorsOf(ProcessState& owner);

// For the functions that make a descriptor with no path, such as socket and pipe. Call it once.
Replacements DescriptorReplacements();

}  // namespace torch_deploy::loader
