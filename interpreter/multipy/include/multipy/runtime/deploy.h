// torch::deploy's interface, on top of torch_deploy::Pool. docs/serving/from-torch-deploy.md lists
// the differences. Every failure is a std::runtime_error.
#pragma once

// IWYU pragma: begin_exports
#include <multipy/runtime/Exception.h>
#include <multipy/runtime/manager.h>
#include <multipy/runtime/noop_environment.h>
#include <multipy/runtime/session.h>

// Programs count on getting these from here.
#include <ATen/ATen.h>
#include <c10/util/irange.h>
#include <caffe2/serialize/inline_container.h>
#include <torch/csrc/jit/serialization/import.h>

#include <cassert>
#include <fstream>
#include <functional>
#include <optional>
#include <thread>
// IWYU pragma: end_exports
