#include "torch_deploy/object.h"

#include <algorithm>
#include <set>

#include "interpreter/host/api/value_codec.h"
#include "interpreter/host/pools/batches.h"
#include "interpreter/host/pools/leases_and_streams.h"
#include "interpreter/host/pools/pool_core.h"
#include "interpreter/host/pools/replication.h"
#include "interpreter/host/pools/updates.h"
#include "interpreter/host/values/access.h"

namespace torch_deploy {

using internal::Access;
using internal::DecodeWithObjects;
using internal::EncodeWithObjects;
using internal::Target;

namespace {

std::vector<Value> ResultsOf(const internal::Tasks& tasks) {
  std::vector<Value> results;
  for (const auto& task : tasks) results.push_back(DecodeWithObjects(task->Result()));
  return results;
}

void ReloadAndWarn(const Target& target, internal::Recipe recipe) {
  if (const auto warning = internal::Reload(target, std::move(recipe))) {
    target.binding->pool->services().Warn(0, *warning);
  }
}

}  // namespace

Object Value::attr(const std::string& name) const { return as_handle().attr(name); }

Object Object::attr(const std::string& name) const {
  return Object(std::make_shared<const Target>(target_->Attribute(name)));
}

Value Object::get(const CallOptions& options) const {
  return DecodeWithObjects(target_->Get(EncodeWithObjects({}), options)->Result());
}

Value Object::call(const Args& args, const Kwargs& kwargs, const CallOptions& options) const {
  target_->binding->pool->CheckMayWait();
  return call_async(args, kwargs, options).get();
}

Future Object::call_async(const Args& args, const Kwargs& kwargs,
                          const CallOptions& options) const {
  internal::Message arguments = EncodeWithObjects(args, kwargs);
  if (target_->batch) arguments.size = internal::MeasureCall(*target_->batch, args, kwargs);
  return Access::Make<Future>(target_->Call(std::move(arguments), options));
}

Stream Object::stream(const Args& args, const Kwargs& kwargs, const CallOptions& options) const {
  auto state = std::make_shared<internal::StreamState>(*target_, EncodeWithObjects(args, kwargs),
                                                       EncodeWithObjects({}), options);
  state->opening()->Result();
  return Access::Make<Stream>(std::move(state));
}

Replicated Replicated::attr(const std::string& name) const {
  return Access::Make<Replicated>(std::make_shared<const Target>(target_->Attribute(name)));
}

Replicated Replicated::batched(const BatchOptions& options) const {
  return Access::Make<Replicated>(std::make_shared<const Target>(target_->Batched(options)));
}

Object Replicated::client(std::optional<Clock::duration> timeout, int priority) const {
  return Access::Make<Object>(
      std::make_shared<const Target>(internal::MakeClient({*target_, timeout, priority})));
}

std::vector<Value> Replicated::call_all(const Args& args, const Kwargs& kwargs,
                                        const CallOptions& options) const {
  return ResultsOf(internal::CallAll(*target_, EncodeWithObjects(args, kwargs), options));
}

std::vector<Value> Replicated::update(const Args& args, const Kwargs& kwargs,
                                      const CallOptions& options) const {
  return ResultsOf(internal::Update(*target_, EncodeWithObjects(args, kwargs), options));
}

void Replicated::reload() const { ReloadAndWarn(*target_, *internal::RecipeOf(*target_)); }

void Replicated::reload(const Args& args, const Kwargs& kwargs) const {
  internal::Recipe recipe = *internal::RecipeOf(*target_);
  recipe.kwargs.insert(recipe.kwargs.end(), kwargs.begin(), kwargs.end());
  // Of two with one name, the later stays.
  std::set<std::string> names;
  const auto is_repeat = [&](const auto& keyword) { return !names.insert(keyword.first).second; };
  const auto first = std::remove_if(recipe.kwargs.rbegin(), recipe.kwargs.rend(), is_repeat).base();
  recipe.kwargs.erase(recipe.kwargs.begin(), first);
  recipe.arguments = EncodeWithObjects(args, recipe.kwargs);
  ReloadAndWarn(*target_, std::move(recipe));
}

ObjectStats Replicated::stats() const { return target_->stats(); }
MemoryUse Replicated::memory() const { return internal::MeasureMemory(*target_); }
void Replicated::close() const { internal::CloseReplicas(*target_); }

}  // namespace torch_deploy
