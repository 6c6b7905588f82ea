// The built-in module _torch_deploy_native. _torch_deploy_native.pyi describes its functions.
#pragma once

#include <Python.h>

#include <optional>
#include <string_view>

#include "interpreter/abi.h"

namespace torch_deploy::guest {

// Before Python starts.
void RegisterNativeModule(const TdStart& start);

std::optional<std::string_view> FindFile(std::string_view name);
// `prefix` ends with a slash.
bool HasFolder(std::string_view prefix);

// From any thread, without the GIL. `interrupt` is that of calls/interruption.py.
void Interrupt(uint64_t serial, PyObject* interrupt);

}  // namespace torch_deploy::guest
