#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "torch_deploy/error.h"
#include "torch_deploy/tensor.h"

namespace torch_deploy::internal {

struct Remote;

// What the queue knows of a batched call. It only chooses by this: the guest measures for itself.
struct CallSize {
  size_t rows = 0;
  size_t length = 0;
};

// Encoded values, with the tensors and objects that they refer to by position. Only the codecs
// look into the bytes: Value's, and the pickles of the Python host.
struct Message {
  std::string bytes;
  std::vector<Tensor> tensors;
  std::vector<std::shared_ptr<Remote>> objects;
  CallSize size = {};
};

// A Python exception, with its pickle for the Python host.
struct PickledError : Error {
  PickledError(const Error& error, std::string pickle) : Error(error), pickle(std::move(pickle)) {}
  std::string pickle;
};

struct Outcome {
  // After a Python exception, `bytes` is its pickle, if there is one.
  Message result;
  std::optional<Error> error;
  // See TD_REPLY_EFFECT.
  bool has_effect = false;
  // See TD_REPLY_NONE.
  bool is_none = false;
};

}  // namespace torch_deploy::internal
