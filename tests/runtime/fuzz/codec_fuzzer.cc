// The host's value codec: any bytes are refused or decoded, and a decoded value encodes to bytes
// that decode and encode to the same again.
#include <cstdlib>

#include "interpreter/host/api/value_codec.h"

using namespace torch_deploy;
using namespace torch_deploy::internal;

namespace {

// As the guest would send it back.
Message AsResult(const Value& value) {
  constexpr size_t kHeadSize = 9;
  Message message = EncodeArguments({value}, {{"", nullptr}});
  message.bytes.erase(1, kHeadSize);                          // the tuple of the arguments
  message.bytes.erase(message.bytes.size() - 3 * kHeadSize);  // the keywords
  return message;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const Tensor tensor = Tensor::from_vector(std::vector<float>{1});
  Value value;
  try {
    value = Decode({{data, size}, std::vector<Tensor>(size % 3, tensor), {}});
  } catch (const Error&) {
    return 0;
  }
  const Message first = AsResult(value), second = AsResult(Decode(first));
  if (first.bytes != second.bytes || first.tensors.size() != second.tensors.size()) std::abort();
  if (size > 1 && first.bytes.size() != size) std::abort();
  return 0;
}
