#pragma once

#include <stdexcept>
#include <string>

namespace torch_deploy {

// The one exception type that this library throws. what() is "type: message".
class Error : public std::runtime_error {
 public:
  // What went wrong. Beside each kind is the string that type() returns for it.
  enum class Kind {
    kPython,            // type() is the exception's, as a traceback prints it
    kInvalidArgument,   // "InvalidArgument"
    kSetup,             // "SetupError": the pool or an interpreter could not start
    kClosed,            // "PoolClosed": the pool or object is closed, or the lease has ended
    kQueueFull,         // "QueueFull"
    kDeadlineExceeded,  // "TimeoutError"
    kCancelled,         // "CancelledError"
    kDeadlock,  // "Deadlock": the call waits for an idle lease or stream, or for its own caller
    kInterpreterLost,  // "InterpreterLost": the call's interpreter is stuck, or is gone
    kBroken,           // "PoolBroken": no call can work any more, as after a sticky CUDA error
  };

  // A failure of the pool itself.
  Error(Kind kind, const std::string& message);
  // A Python exception.
  Error(const std::string& type, const std::string& message, std::string traceback);

  // These return the error's kind, and the two parts of what().
  Kind kind() const { return kind_; }
  const std::string& type() const { return type_; }
  const std::string& message() const { return message_; }
  // The Python traceback. Empty unless the error is a Python exception.
  const std::string& traceback() const { return traceback_; }

 private:
  Kind kind_;
  std::string type_;
  std::string message_;
  std::string traceback_;
};

}  // namespace torch_deploy
