#include <ATen/Parallel.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <multipy/runtime/manager.h>
#include <multipy/runtime/path_environment.h>

#include <atomic>

#include "interpreter/multipy/ivalues.h"

namespace torch::deploy {
namespace {

namespace td = torch_deploy;
using internal::ToIValue;
using internal::ToValue;
using Keywords = std::unordered_map<std::string, c10::IValue>;

// The call runs on another thread and another libtorch, which cannot see the caller's guards.
const char* CallersMode() {
  if (c10::InferenceMode::is_enabled()) return "inference_mode";
  return c10::GradMode::is_enabled() ? nullptr : "no_grad";
}

td::Args CallArguments(at::ArrayRef<at::IValue> args, const Keywords& kwargs,
                       const td::Object& bridge) {
  td::List positional;
  td::Dict named;
  for (const at::IValue& each : args) positional.push_back(ToValue(each, bridge));
  for (const auto& [name, each] : kwargs) named.emplace_back(name, ToValue(each, bridge));
  return {CallersMode(), std::move(positional), std::move(named)};
}

}  // namespace

const td::Object& Obj::box() const {
  if (box_) return *box_;
  throw td::Error(td::Error::Kind::kInvalidArgument,
                  "The Obj is empty. Only a session of a ReplicatedObj or a Package has a `self`.");
}

Obj Obj::sibling(td::Object box) const {
  Obj other = *this;
  other.box_ = std::make_shared<const td::Object>(std::move(box));
  return other;
}

at::IValue Obj::toIValue() const {
  const td::Value value = box().attr("lent")();
  return ToIValue(value, *bridge_);
}

Obj Obj::operator()(at::ArrayRef<Obj> args) const {
  td::List boxes;
  for (const Obj& each : args) boxes.emplace_back(each.box().attr("value"));
  return sibling(box().attr("call")(CallersMode(), std::move(boxes), td::Dict{}).as_handle());
}

Obj Obj::operator()(at::ArrayRef<at::IValue> args) const { return callKwargs(args.vec(), {}); }

Obj Obj::callKwargs(std::vector<at::IValue> args, Keywords kwargs) const {
  const td::Object call = box().attr("call");
  return sibling(call.call(CallArguments(args, kwargs, *bridge_)).as_handle());
}

Obj Obj::callKwargs(Keywords kwargs) const { return callKwargs({}, std::move(kwargs)); }

at::IValue Obj::callForValue(at::ArrayRef<at::IValue> args, const Keywords& kwargs) const {
  const td::Object call = box().attr("call_for_value");
  return ToIValue(call.call(CallArguments(args, kwargs, *bridge_)), *bridge_);
}

bool Obj::hasattr(const char* attr) const { return box().attr("has")(attr).as_bool(); }

Obj Obj::attr(const char* attr) const { return sibling(box().attr("attribute")(attr).as_handle()); }

InterpreterSession::InterpreterSession(internal::Bridge bridge,
                                       std::shared_ptr<internal::Roster> roster)
    : roster_(std::move(roster)) {
  static std::atomic<uint64_t> count = 0;
  origin_.bridge_ = std::move(bridge);
  origin_.session_ = ++count;
}

Obj InterpreterSession::global(const char* module, const char* name) const {
  return origin_.sibling(bridge().attr("find")(module, name).as_handle());
}

Obj InterpreterSession::fromIValue(at::IValue ivalue) const {
  return origin_.sibling(bridge().attr("box")(ToValue(ivalue, bridge())).as_handle());
}

std::vector<Interpreter> Interpreter::start(size_t count, const std::shared_ptr<Environment>& env,
                                            const std::shared_ptr<internal::Roster>& roster) {
  if (!env) {
    throw td::Error(td::Error::Kind::kInvalidArgument, "`env` is null. Pass a NoopEnvironment.");
  }
  td::PoolOptions options;
  options.interpreters = count;
  options.intra_op_threads = at::get_num_threads();
  const auto pool = std::make_shared<td::Pool>(options);

  // A handle sends its calls to its own interpreter, with no lease to keep other sessions out.
  std::vector<Interpreter> interpreters;
  const td::Replicated open = pool->lookup("_torch_deploy_multipy.bridge:Bridge");
  for (const td::Value& bridge : open.call_all({env->getExtraPythonPaths()})) {
    Interpreter& interpreter = interpreters.emplace_back(Interpreter());
    interpreter.env_ = env;
    interpreter.pool_ = pool;
    interpreter.bridge_ = std::make_shared<const td::Object>(bridge.as_handle());
    interpreter.roster_ = roster;
  }
  return interpreters;
}

Interpreter::Interpreter(InterpreterManager* manager, std::shared_ptr<Environment> env)
    : Interpreter(std::move(start(1, env, manager ? manager->roster_ : nullptr)[0])) {
  env->configureInterpreter(this);
}

void PathEnvironment::configureInterpreter(Interpreter* interp) {
  interp->acquireSession().global("sys", "path").attr("append")({path_});
}

}  // namespace torch::deploy
