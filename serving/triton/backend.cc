// Triton's entry points. They give each instance an interpreter, in which _torch_deploy_triton
// reads the requests and fills the responses through Triton's C API.
#include <dlfcn.h>

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "serving/triton/triton_api.h"
#include "torch_deploy/torch_deploy.h"

namespace {

namespace td = torch_deploy;

void Check(TritonError* error) {
  if (!error) return;
  const std::runtime_error copy(TRITONSERVER_ErrorMessage(error));
  TRITONSERVER_ErrorDelete(error);
  throw copy;
}

void LogFailure(TritonError* error) {
  if (!error) return;
  TRITONSERVER_LogMessage(kTritonLogError, __FILE__, __LINE__, TRITONSERVER_ErrorMessage(error));
  TRITONSERVER_ErrorDelete(error);
}

template <class Function>
TritonError* ErrorOf(const Function& function) try {
  function();
  return nullptr;
} catch (const td::Error& error) {
  return TRITONSERVER_ErrorNew(kTritonInternalError,
                               (error.what() + ("\n\n" + error.traceback())).c_str());
} catch (const std::exception& error) {
  return TRITONSERVER_ErrorNew(kTritonInternalError, error.what());
}

template <class T>
intptr_t AddressOf(T* pointer) {
  return reinterpret_cast<intptr_t>(pointer);
}

// dlopen's handle for the library with Triton's C API. An interpreter would load a copy of it.
intptr_t ServerLibrary() {
  Dl_info library;
  dladdr(dlsym(RTLD_DEFAULT, "TRITONSERVER_ErrorNew"), &library);
  return AddressOf(dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD));
}

// An instance's name, kind and GPU.
using Place = std::tuple<std::string, std::string, int64_t>;

struct Instance {
  Place place;
  // It closes with the last of its instances, and its interpreters then serve other models.
  std::shared_ptr<td::Pool> pool;
  td::Lease lease;
  td::Object python;
};

class Model {
 public:
  // Triton asks for instances one by one, but only those that load together can share weights.
  // So all that the configuration lists are loaded now.
  explicit Model(TritonModel* model) : model_(model) {
    std::vector<Place> places;
    {
      const td::Pool pool(OptionsFor({"cpu"}));
      const td::Replicated configure = pool.lookup("_torch_deploy_triton.model:configure");
      for (const td::Value& each : configure(ServerLibrary(), AddressOf(model)).as_list()) {
        places.emplace_back(each[0].as_string(), each[1].as_string(), each[2].as_int());
      }
    }
    Load(places);
  }

  std::unique_ptr<Instance> Take(const Place& place) {
    const auto fits = [&](const auto& each) { return each->place == place; };
    // An update of the configuration may add instances while the others serve.
    if (std::none_of(loaded_.begin(), loaded_.end(), fits)) Load({place});
    const auto found = std::find_if(loaded_.begin(), loaded_.end(), fits);
    std::unique_ptr<Instance> taken = std::move(*found);
    loaded_.erase(found);
    return taken;
  }

 private:
  td::PoolOptions OptionsFor(std::vector<std::string> devices) const {
    TritonBackend* backend;
    int type;
    const char* folder;
    Check(TRITONBACKEND_ModelBackend(model_, &backend));
    Check(TRITONBACKEND_BackendArtifacts(backend, &type, &folder));
    td::PoolOptions options;
    options.interpreters = devices.size();
    options.devices = std::move(devices);
    options.python_paths = {folder};
    return options;
  }

  void Load(const std::vector<Place>& places) {
    std::vector<std::string> devices;
    td::List described;
    for (const auto& [name, kind, gpu] : places) {
      devices.push_back(kind == "GPU" ? "cuda:" + std::to_string(gpu) : "cpu");
      described.push_back(td::Tuple{name, kind, gpu});
    }
    const auto pool = std::make_shared<td::Pool>(OptionsFor(devices));
    const td::Replicated replicas = pool->replicate("_torch_deploy_triton.instance:Instance",
                                                    {ServerLibrary(), AddressOf(model_), described},
                                                    td::ReplicateOptions{td::Share::kParameters});
    for (int index = 0; index < pool->size(); ++index) {
      td::Lease lease = pool->acquire_at(index);
      td::Object python = lease.local(replicas);
      loaded_.emplace_back(new Instance{places[index], pool, std::move(lease), std::move(python)});
    }
  }

  TritonModel* model_;
  // Those that Triton has not asked for yet.
  std::vector<std::unique_ptr<Instance>> loaded_;
};

Model* StateOf(TritonModel* model) {
  void* state;
  Check(TRITONBACKEND_ModelState(model, &state));
  return static_cast<Model*>(state);
}

Instance* StateOf(TritonInstance* instance) {
  void* state;
  Check(TRITONBACKEND_ModelInstanceState(instance, &state));
  return static_cast<Instance*>(state);
}

uint64_t Now() { return std::chrono::nanoseconds(td::Clock::now().time_since_epoch()).count(); }

// `answer` is a response's address, or an error's code and message.
void Send(const td::Value& answer, TritonRequest* request) {
  if (answer.is_int()) {
    auto* response = reinterpret_cast<TritonResponse*>(answer.as_int());
    return Check(TRITONBACKEND_ResponseSend(response, kTritonFinalResponse, nullptr));
  }
  TritonResponse* response;
  Check(TRITONBACKEND_ResponseNew(&response, request));
  const std::unique_ptr<TritonError, void (*)(TritonError*)> error(
      TRITONSERVER_ErrorNew(answer[0].as_int(), answer[1].as_bytes().c_str()),
      TRITONSERVER_ErrorDelete);
  Check(TRITONBACKEND_ResponseSend(response, kTritonFinalResponse, error.get()));
}

}  // namespace

extern "C" {

TritonError* TRITONBACKEND_ModelInitialize(TritonModel* model) {
  return ErrorOf([&] { Check(TRITONBACKEND_ModelSetState(model, new Model(model))); });
}

TritonError* TRITONBACKEND_ModelFinalize(TritonModel* model) {
  return ErrorOf([&] { delete StateOf(model); });
}

TritonError* TRITONBACKEND_ModelInstanceInitialize(TritonInstance* instance) {
  return ErrorOf([&] {
    TritonModel* model;
    const char* name;
    int kind;
    int32_t gpu;
    Check(TRITONBACKEND_ModelInstanceModel(instance, &model));
    Check(TRITONBACKEND_ModelInstanceName(instance, &name));
    Check(TRITONBACKEND_ModelInstanceKind(instance, &kind));
    Check(TRITONBACKEND_ModelInstanceDeviceId(instance, &gpu));
    const Place place{name, TRITONSERVER_InstanceGroupKindString(kind), gpu};
    Check(TRITONBACKEND_ModelInstanceSetState(instance, StateOf(model)->Take(place).release()));
  });
}

TritonError* TRITONBACKEND_ModelInstanceFinalize(TritonInstance* instance) {
  return ErrorOf([&] {
    const std::unique_ptr<Instance> state(StateOf(instance));
    if (state) state->python.attr("finalize")();
  });
}

// If this returns an error, Triton answers the requests with it, and releases them.
TritonError* TRITONBACKEND_ModelInstanceExecute(TritonInstance* instance, TritonRequest** requests,
                                                uint32_t count) {
  const uint64_t start = Now();
  td::Value result;
  TritonError* failure = ErrorOf([&] {
    td::Args addresses;
    for (uint32_t at = 0; at < count; ++at) addresses.push_back(AddressOf(requests[at]));
    result = StateOf(instance)->python.attr("execute").call(addresses);
  });
  if (failure) return failure;
  const uint64_t rows = result[0].as_int(), compute_start = result[1].as_int(),
                 compute_end = result[2].as_int(), end = Now();
  LogFailure(TRITONBACKEND_ModelInstanceReportBatchStatistics(instance, rows, start, compute_start,
                                                              compute_end, end));
  for (uint32_t at = 0; at < count; ++at) {
    const td::Value& answer = result[3][at];
    LogFailure(TRITONBACKEND_ModelInstanceReportStatistics(instance, requests[at], answer.is_int(),
                                                           start, compute_start, compute_end, end));
    LogFailure(ErrorOf([&] { Send(answer, requests[at]); }));
    LogFailure(TRITONBACKEND_RequestRelease(requests[at], kTritonReleaseAll));
  }
  return nullptr;
}

}  // extern "C"
