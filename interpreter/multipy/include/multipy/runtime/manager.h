// Many interpreters, and the objects that they all have. Include <multipy/runtime/deploy.h>.
#pragma once

#include <caffe2/serialize/read_adapter_interface.h>
#include <multipy/runtime/noop_environment.h>
#include <multipy/runtime/session.h>
#include <torch/csrc/api/include/torch/imethod.h>

#include <mutex>
#include <set>

namespace torch::deploy {

struct Package;

namespace internal {
struct Replicas;
}

// Deals out the numbers below `n`, each time one that has the fewest users.
struct LoadBalancer {
  explicit LoadBalancer(size_t n) : users_(n), limit_(n) {}

  // Deals out only those below `n` from now on.
  void setResourceLimit(size_t n);
  int acquire();
  void free(int where);

 private:
  std::mutex mutex_;
  std::vector<size_t> users_;
  size_t limit_;
};

struct InterpreterManager {
  explicit InterpreterManager(
      size_t nInterp = 2, std::shared_ptr<Environment> env = std::make_shared<NoopEnvironment>());
  InterpreterManager(const InterpreterManager&) = delete;
  InterpreterManager& operator=(const InterpreterManager&) = delete;

  // On an interpreter with the fewest open sessions. It never waits.
  InterpreterSession acquireOne();
  at::ArrayRef<Interpreter> allInstances() { return instances_; }
  void debugLimitInterpreters(size_t N);

  // Opens a torch.package, from a path or from a copy of the reader's bytes.
  Package loadPackage(const std::string& uri);
  Package loadPackage(std::shared_ptr<caffe2::serialize::ReadAdapterInterface> reader);

  // Makes `src` importable as `name` in every interpreter.
  void registerModuleSource(std::string name, std::string src);
  size_t countRegisteredModuleSources() { return module_names_.size(); }

  // Pickles `obj`, which must come from `I`. Its replicas share the memory of all its tensors.
  ReplicatedObj createMovable(Obj obj, InterpreterSession* I);

 private:
  friend class Interpreter;

  std::shared_ptr<internal::Roster> roster_;
  std::vector<Interpreter> instances_;
  std::set<std::string> module_names_;
};

// An object that any interpreter can have. Each makes its replica when it first needs it.
struct ReplicatedObj {
  ReplicatedObj() = default;

  // Its `self` is the replica.
  InterpreterSession acquireSession(const Interpreter* onThisInterpreter = nullptr) const;
  at::IValue operator()(at::ArrayRef<at::IValue> args) const;
  [[nodiscard]] at::IValue callKwargs(std::vector<at::IValue> args,
                                      std::unordered_map<std::string, c10::IValue> kwargs) const;
  [[nodiscard]] at::IValue callKwargs(std::unordered_map<std::string, c10::IValue> kwargs) const;
  [[nodiscard]] bool hasattr(const char* attr) const;
  // Drops one replica, or all. The next use makes it again.
  void unload(const Interpreter* onThisInterpreter = nullptr);
  Obj toObj(InterpreterSession* I) const { return I->fromMovable(*this); }

 private:
  friend struct InterpreterSession;
  friend struct Package;

  internal::Replicas& replicas() const;

  std::shared_ptr<internal::Replicas> replicas_;
};

// A method of a ReplicatedObj, for code that takes TorchScript's methods too.
class PythonMethodWrapper : public torch::IMethod {
 public:
  PythonMethodWrapper(ReplicatedObj model, std::string methodName)
      : model_(std::move(model)), name_(std::move(methodName)) {}

  const std::string& name() const override { return name_; }
  c10::IValue operator()(std::vector<c10::IValue> args,
                         const IValueMap& kwargs = IValueMap()) const override;

 private:
  void setArgumentNames(std::vector<std::string>& names) const override;

  ReplicatedObj model_;
  std::string name_;
};

// A torch.package. It stays open for as long as its manager.
struct Package {
  // Each interpreter loads the pickle by itself, and all share one copy of the parameters.
  ReplicatedObj loadPickle(const std::string& module, const std::string& file);
  std::string loadText(const std::string& packageName, const std::string& key);
  std::string loadBinary(const std::string& packageName, const std::string& key);
  // Its `self` is a torch.package.PackageImporter.
  InterpreterSession acquireSession();
  ReplicatedObj createMovable(Obj obj, InterpreterSession* I);

 private:
  friend struct InterpreterManager;

  Package(const std::string& path, std::shared_ptr<internal::Roster> roster);

  std::shared_ptr<internal::Roster> roster_;
  int64_t number_;
};

}  // namespace torch::deploy
