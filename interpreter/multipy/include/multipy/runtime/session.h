// One interpreter, and the objects in it. Include <multipy/runtime/deploy.h>.
#pragma once

#include <ATen/core/ivalue.h>
#include <multipy/runtime/environment.h>

#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

namespace torch_deploy {
class Object;
class Pool;
}  // namespace torch_deploy

namespace torch::deploy {

struct InterpreterManager;
struct ReplicatedObj;

namespace internal {
// The Python half of this interface in one interpreter.
using Bridge = std::shared_ptr<const torch_deploy::Object>;
struct Roster;
}  // namespace internal

// A Python object in one interpreter. It lives until its last copy is dropped.
struct Obj {
  Obj() = default;

  at::IValue toIValue() const;
  Obj operator()(at::ArrayRef<Obj> args) const;
  Obj operator()(at::ArrayRef<at::IValue> args) const;
  Obj callKwargs(std::vector<at::IValue> args,
                 std::unordered_map<std::string, c10::IValue> kwargs) const;
  Obj callKwargs(std::unordered_map<std::string, c10::IValue> kwargs) const;
  bool hasattr(const char* attr) const;
  Obj attr(const char* attr) const;

 private:
  friend struct InterpreterSession;
  friend struct Package;
  friend struct ReplicatedObj;

  const torch_deploy::Object& box() const;
  // An object of the same session.
  Obj sibling(torch_deploy::Object box) const;
  // Calls it and converts the result, in one request.
  at::IValue callForValue(at::ArrayRef<at::IValue> args,
                          const std::unordered_map<std::string, c10::IValue>& kwargs) const;

  std::shared_ptr<const torch_deploy::Object> box_;
  internal::Bridge bridge_;
  uint64_t session_ = 0;
};

// Access to one interpreter. Several may be open on it, and their calls take turns.
struct InterpreterSession {
  InterpreterSession(InterpreterSession&&) noexcept = default;

  // Whether `obj` came from this session.
  bool isOwner(Obj obj) const { return obj.session_ == origin_.session_; }
  // As `from module import name`, for a name that the module has as an attribute.
  Obj global(const char* module, const char* name) const;
  Obj fromIValue(at::IValue ivalue) const;
  Obj fromMovable(const ReplicatedObj& obj) const;
  // Needs an interpreter that has a manager.
  ReplicatedObj createMovable(Obj obj) const;

  // The replica or the package's importer, in a session that one of those opened.
  Obj self;

 private:
  friend class Interpreter;
  friend struct InterpreterManager;
  friend struct Package;
  friend struct ReplicatedObj;
  friend struct internal::Roster;

  InterpreterSession(internal::Bridge bridge, std::shared_ptr<internal::Roster> roster);
  const torch_deploy::Object& bridge() const { return *origin_.bridge_; }
  ReplicatedObj replicate(const Obj& obj, std::shared_ptr<internal::Roster> roster) const;

  // No object: the one that this session's objects are siblings of.
  Obj origin_;
  std::shared_ptr<internal::Roster> roster_;
  // Counts as a user of the interpreter for as long as it is held.
  std::shared_ptr<void> use_;
};

class Interpreter {
 public:
  // These start an interpreter of its own. `manager` only serves its sessions' createMovable.
  Interpreter(InterpreterManager* manager, std::shared_ptr<Environment> env);
  explicit Interpreter(std::shared_ptr<Environment> env) : Interpreter(nullptr, std::move(env)) {}
  Interpreter(Interpreter&&) noexcept = default;

  InterpreterSession acquireSession() const { return {bridge_, roster_}; }

 private:
  friend struct InterpreterManager;
  friend struct ReplicatedObj;

  Interpreter() = default;
  static std::vector<Interpreter> start(size_t count, const std::shared_ptr<Environment>& env,
                                        const std::shared_ptr<internal::Roster>& roster);

  std::shared_ptr<Environment> env_;
  // Closed with the last of its interpreters.
  std::shared_ptr<torch_deploy::Pool> pool_;
  internal::Bridge bridge_;
  std::shared_ptr<internal::Roster> roster_;
};

}  // namespace torch::deploy
