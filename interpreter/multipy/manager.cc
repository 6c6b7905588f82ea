#include <multipy/runtime/manager.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <map>

#include "torch_deploy/torch_deploy.h"

namespace torch::deploy {

namespace td = torch_deploy;

namespace internal {

// What a manager's objects need of it. They may outlive it, and their calls then throw.
struct Roster : std::enable_shared_from_this<Roster> {
  explicit Roster(size_t count) : balancer(count) {}

  InterpreterSession Acquire() {
    const int index = balancer.acquire();
    InterpreterSession session(bridges[index], shared_from_this());
    session.use_ = {nullptr,
                    [self = shared_from_this(), index](void*) { self->balancer.free(index); }};
    return session;
  }

  void CallEach(const char* method, const td::Args& args) const {
    std::vector<td::Future> calls;
    for (const Bridge& bridge : bridges) calls.push_back(bridge->attr(method).call_async(args));
    for (const td::Future& call : calls) call.get();
  }

  LoadBalancer balancer;
  std::vector<Bridge> bridges;
};

struct Replicas {
  std::shared_ptr<Roster> roster;
  // The bridge's method that makes one, and its arguments, which hold the shared tensors.
  const char* method;
  td::Args args;

  std::mutex mutex;
  std::map<Bridge, td::Object> made;
};

}  // namespace internal

namespace {

void Require(bool holds, const std::string& problem) {
  if (!holds) throw td::Error(td::Error::Kind::kInvalidArgument, problem);
}

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

File CopyToMemory(const caffe2::serialize::ReadAdapterInterface& reader) {
  const auto check = [](bool succeeded) {
    if (succeeded) return;
    throw td::Error(td::Error::Kind::kSetup,
                    std::string("Cannot copy the package to memory: ") + strerror(errno));
  };
  File file(fdopen(memfd_create("torch.package", MFD_CLOEXEC), "w"), fclose);
  check(file != nullptr);
  std::vector<char> piece(1 << 20);
  for (size_t done = 0, size = reader.size(); done < size;) {
    const size_t count = reader.read(done, piece.data(), std::min(piece.size(), size - done));
    Require(count > 0, "The package's reader ended at byte " + std::to_string(done) + " of " +
                           std::to_string(size) + ".");
    check(fwrite(piece.data(), 1, count, file.get()) == count);
    done += count;
  }
  check(fflush(file.get()) == 0);
  return file;
}

// torch::deploy has this module, and programs call it and count it.
constexpr const char* kArgumentNamesSource =
    "from _torch_deploy_multipy.bridge import argument_names as getArgumentNames\n";

}  // namespace

void LoadBalancer::setResourceLimit(size_t n) {
  const std::lock_guard lock(mutex_);
  Require(n >= 1 && n <= users_.size(), "The limit must be from 1 to " +
                                            std::to_string(users_.size()) + ", and is " +
                                            std::to_string(n) + ".");
  limit_ = n;
}

int LoadBalancer::acquire() {
  const std::lock_guard lock(mutex_);
  Require(limit_ > 0, "The LoadBalancer has no interpreters.");
  const auto least = std::min_element(users_.begin(), users_.begin() + limit_);
  ++*least;
  return least - users_.begin();
}

void LoadBalancer::free(int where) {
  const std::lock_guard lock(mutex_);
  Require(static_cast<size_t>(where) < users_.size() && users_[where] > 0,
          "free() takes what acquire() returned, once.");
  --users_[where];
}

InterpreterManager::InterpreterManager(size_t nInterp, std::shared_ptr<Environment> env)
    : roster_(std::make_shared<internal::Roster>(nInterp)),
      instances_(Interpreter::start(nInterp, env, roster_)) {
  for (Interpreter& interpreter : instances_) roster_->bridges.push_back(interpreter.bridge_);
  for (Interpreter& interpreter : instances_) env->configureInterpreter(&interpreter);
  registerModuleSource("GetArgumentNamesModule", kArgumentNamesSource);
}

InterpreterSession InterpreterManager::acquireOne() { return roster_->Acquire(); }

void InterpreterManager::debugLimitInterpreters(size_t N) { roster_->balancer.setResourceLimit(N); }

Package InterpreterManager::loadPackage(const std::string& uri) { return {uri, roster_}; }

Package InterpreterManager::loadPackage(
    std::shared_ptr<caffe2::serialize::ReadAdapterInterface> reader) {
  Require(reader != nullptr, "The package's reader is null.");
  const File copy = CopyToMemory(*reader);
  return loadPackage("/proc/self/fd/" + std::to_string(fileno(copy.get())));
}

void InterpreterManager::registerModuleSource(std::string name, std::string src) {
  roster_->CallEach("register_module", {name, std::move(src)});
  module_names_.insert(std::move(name));
}

ReplicatedObj InterpreterManager::createMovable(Obj obj, InterpreterSession* I) {
  return I->replicate(obj, roster_);
}

ReplicatedObj InterpreterSession::createMovable(Obj obj) const {
  Require(roster_ != nullptr,
          "This interpreter has no manager. Use InterpreterManager::createMovable.");
  return replicate(obj, roster_);
}

ReplicatedObj InterpreterSession::replicate(const Obj& obj,
                                            std::shared_ptr<internal::Roster> roster) const {
  const td::Object value = obj.box().attr("value");
  Require(isOwner(obj),
          "The object lives in another session. Give createMovable the one that it came from.");
  const td::Value pickled = bridge().attr("pickle")(value);
  ReplicatedObj replicated;
  replicated.replicas_.reset(
      new internal::Replicas{std::move(roster), "unpickle", {pickled[0], pickled[1]}});
  return replicated;
}

Obj InterpreterSession::fromMovable(const ReplicatedObj& obj) const {
  internal::Replicas& replicas = obj.replicas();
  std::unique_lock lock(replicas.mutex);
  auto found = replicas.made.find(origin_.bridge_);
  if (found == replicas.made.end()) {
    // Other interpreters go on serving meanwhile.
    lock.unlock();
    const td::Object box = bridge().attr(replicas.method).call(replicas.args).as_handle();
    lock.lock();
    found = replicas.made.try_emplace(origin_.bridge_, box).first;
  }
  return origin_.sibling(found->second);
}

internal::Replicas& ReplicatedObj::replicas() const {
  if (replicas_) return *replicas_;
  throw td::Error(td::Error::Kind::kInvalidArgument,
                  "The ReplicatedObj is empty. Get one from loadPickle or createMovable.");
}

InterpreterSession ReplicatedObj::acquireSession(const Interpreter* onThisInterpreter) const {
  InterpreterSession session =
      onThisInterpreter ? onThisInterpreter->acquireSession() : replicas().roster->Acquire();
  session.self = session.fromMovable(*this);
  return session;
}

at::IValue ReplicatedObj::operator()(at::ArrayRef<at::IValue> args) const {
  return acquireSession().self.callForValue(args, {});
}

at::IValue ReplicatedObj::callKwargs(std::vector<at::IValue> args,
                                     std::unordered_map<std::string, c10::IValue> kwargs) const {
  return acquireSession().self.callForValue(args, kwargs);
}

at::IValue ReplicatedObj::callKwargs(std::unordered_map<std::string, c10::IValue> kwargs) const {
  return callKwargs({}, std::move(kwargs));
}

bool ReplicatedObj::hasattr(const char* attr) const { return acquireSession().self.hasattr(attr); }

void ReplicatedObj::unload(const Interpreter* onThisInterpreter) {
  const std::lock_guard lock(replicas().mutex);
  if (onThisInterpreter) {
    replicas_->made.erase(onThisInterpreter->bridge_);
  } else {
    replicas_->made.clear();
  }
}

c10::IValue PythonMethodWrapper::operator()(std::vector<c10::IValue> args,
                                            const IValueMap& kwargs) const {
  const InterpreterSession session = model_.acquireSession();
  return session.self.attr(name_.c_str()).callKwargs(std::move(args), kwargs).toIValue();
}

void PythonMethodWrapper::setArgumentNames(std::vector<std::string>& names) const {
  const InterpreterSession session = model_.acquireSession();
  const Obj method = session.self.attr(name_.c_str());
  const at::IValue found =
      session.global("GetArgumentNamesModule", "getArgumentNames")({method}).toIValue();
  if (found.isNone()) return;
  for (const at::IValue& name : found.toListRef()) names.push_back(name.toStringRef());
}

Package::Package(const std::string& path, std::shared_ptr<internal::Roster> roster)
    : roster_(std::move(roster)) {
  static std::atomic<int64_t> count = 0;
  number_ = ++count;
  roster_->CallEach("open_package", {number_, td::Bytes{path}});
}

InterpreterSession Package::acquireSession() {
  InterpreterSession session = roster_->Acquire();
  session.self = session.origin_.sibling(session.bridge().attr("package")(number_).as_handle());
  return session;
}

ReplicatedObj Package::loadPickle(const std::string& module, const std::string& file) {
  const InterpreterSession session = roster_->Acquire();
  const td::Value first = session.bridge().attr("load_first")(number_, module, file);
  ReplicatedObj replicated;
  replicated.replicas_.reset(
      new internal::Replicas{roster_, "load_another", {number_, module, file, first[1]}});
  replicated.replicas_->made.emplace(session.origin_.bridge_, first[0].as_handle());
  return replicated;
}

std::string Package::loadText(const std::string& packageName, const std::string& key) {
  return acquireSession().self.attr("load_text").callForValue({packageName, key}, {}).toStringRef();
}

std::string Package::loadBinary(const std::string& packageName, const std::string& key) {
  return acquireSession()
      .self.attr("load_binary")
      .callForValue({packageName, key}, {})
      .toStringRef();
}

ReplicatedObj Package::createMovable(Obj obj, InterpreterSession* I) {
  return I->replicate(obj, roster_);
}

}  // namespace torch::deploy
