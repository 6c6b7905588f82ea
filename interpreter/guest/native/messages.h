// Between TdMessage and Python's (bytes, [(capsule, flags)], [object number]). Call under the GIL.
#pragma once

#include <Python.h>

#include <vector>

#include "interpreter/abi.h"

namespace torch_deploy::guest {

// Takes over the message's tensors, even if it fails.
PyObject* MessageToPython(const TdMessage& message, const TdHost& host);

class OutgoingMessage {
 public:
  // `tuple` must outlive this object. On success the message holds a reference to each capsule,
  // for the host to release. Returns false with an exception set.
  bool Read(PyObject* tuple);
  const TdMessage* get() const { return &message_; }

 private:
  TdMessage message_{};
  std::vector<TdTensor> tensors_;
  std::vector<uint64_t> objects_;
};

}  // namespace torch_deploy::guest
