#include "torch_deploy/error.h"

namespace torch_deploy {
namespace {

const char* TypeOf(Error::Kind kind) {
  switch (kind) {
    case Error::Kind::kInvalidArgument:
      return "InvalidArgument";
    case Error::Kind::kSetup:
      return "SetupError";
    case Error::Kind::kClosed:
      return "PoolClosed";
    case Error::Kind::kQueueFull:
      return "QueueFull";
    case Error::Kind::kDeadlineExceeded:
      return "TimeoutError";
    case Error::Kind::kCancelled:
      return "CancelledError";
    case Error::Kind::kDeadlock:
      return "Deadlock";
    case Error::Kind::kInterpreterLost:
      return "InterpreterLost";
    case Error::Kind::kBroken:
      return "PoolBroken";
    case Error::Kind::kPython:
      break;
  }
  return "RuntimeError";
}

}  // namespace

Error::Error(Kind kind, const std::string& message) : Error(TypeOf(kind), message, "") {
  kind_ = kind;
}

Error::Error(const std::string& type, const std::string& message, std::string traceback)
    : std::runtime_error(message.empty() ? type : type + ": " + message),
      kind_(Kind::kPython),
      type_(type),
      message_(message),
      traceback_(std::move(traceback)) {}

}  // namespace torch_deploy
