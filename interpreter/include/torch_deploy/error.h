#pragma once

#include <stdexcept>
#include <string>

namespace torch_deploy {

// All that this library throws. what() is "type: message".
class Error : public std::runtime_error {
 public:
  // What went wrong. Each has its type() beside it.
  enum class Kind {
    kPython,            // type() is the exception's, as a traceback prints it
    kInvalidArgument,   // "InvalidArgument"
    kSetup,             // "SetupError": the pool or an interpreter could not start
    kClosed,            // "PoolClosed": the pool, the object or the lease
    kQueueFull,         // "QueueFull"
    kDeadlineExceeded,  // "TimeoutError"
    kCancelled,         // "CancelledError"
    kDeadlock,  // "Deadlock": idle leases or streams hold every interpreter that could run it
    kInterpreterLost,  // "InterpreterLost": the one that the call needs is stuck, or is gone
    kBroken,           // "PoolBroken": no call can work any more, as after a sticky CUDA error
  };

  // A failure of the pool itself.
  Error(Kind kind, const std::string& message);
  // A Python exception.
  Error(const std::string& type, const std::string& message, std::string traceback);

  // These give its kind, and the two halves of what().
  Kind kind() const { return kind_; }
  const std::string& type() const { return type_; }
  const std::string& message() const { return message_; }
  // Empty unless it is a Python exception.
  const std::string& traceback() const { return traceback_; }

 private:
  Kind kind_;
  std::string type_;
  std::string message_;
  std::string traceback_;
};

}  // namespace torch_deploy
