#pragma once

#include <gtest/gtest.h>

#include <string>

#include "tests/support/errors.h"
#include "torch_deploy/torch_deploy.h"

namespace td = torch_deploy;

inline td::Pool MakePool(int interpreters, td::PoolOptions options = {}) {
  options.interpreters = interpreters;
  return td::Pool(options);
}

inline std::string Guest(const std::string& name) {
  return "tests.runtime.cpp_host.guest_code:" + name;
}

// What guest_code.py has recorded in the first interpreter since the last time.
inline std::string TakeEvents(const td::Pool& pool) {
  return pool.acquire_at(0)
      .eval(
          "repr(__import__('importlib').import_module("
          "'tests.runtime.cpp_host.guest_code').take_events())")
      .as_string();
}
