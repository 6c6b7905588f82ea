// The orders in which ld.so searches and constructs libraries.
#pragma once

#include <vector>

#include "interpreter/loader/linking/instance.h"

namespace torch_deploy::loader {

// Libraries in the order of lookup.
using Group = std::vector<Member>;

// Adds those of `members` that it lacks.
void Extend(Group& group, const Group& members);
// `root` and all that it needs, breadth first. A shared library stands for what it needs too.
Group GroupOf(Member root);
// The instances of a GroupOf(), each after those that it needs.
std::vector<Instance*> ConstructionOrder(const Group& group);

// As dlvsym, or as dlsym if `version` is null, in this member alone.
void* FindIn(const Member& member, const char* name, const char* version = nullptr);
// Whether an instance in `group` defines a symbol that `elf` defines too.
bool Interposes(const Group& group, const ElfFile& elf);

}  // namespace torch_deploy::loader
