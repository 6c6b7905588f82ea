// Triton's entry points. They give each instance an interpreter, in which _torch_deploy_triton
// reads the requests and fills the responses through Triton's C API.
#include <dlfcn.h>

#include <memory>
#include <shared_mutex>
#include <stdexcept>
#include <string>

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

td::PoolOptions OptionsFor(TritonModel* model, std::string device) {
  TritonBackend* backend;
  int type;
  const char* folder;
  Check(TRITONBACKEND_ModelBackend(model, &backend));
  Check(TRITONBACKEND_BackendArtifacts(backend, &type, &folder));
  td::PoolOptions options;
  options.devices = {std::move(device)};
  options.python_paths = {folder};
  return options;
}

// Each instance has a pool of its own, so that its interpreter ends when it does.
struct Instance {
  td::Pool pool;
  td::Replicated python;
};

std::unique_ptr<Instance> Load(TritonInstance* instance, bool takes_turns) {
  TritonModel* model;
  const char* name;
  int kind_number;
  int32_t gpu;
  Check(TRITONBACKEND_ModelInstanceModel(instance, &model));
  Check(TRITONBACKEND_ModelInstanceName(instance, &name));
  Check(TRITONBACKEND_ModelInstanceKind(instance, &kind_number));
  Check(TRITONBACKEND_ModelInstanceDeviceId(instance, &gpu));
  const std::string kind = TRITONSERVER_InstanceGroupKindString(kind_number);
  td::Pool pool(OptionsFor(model, kind == "GPU" ? "cuda:" + std::to_string(gpu) : "cpu"));
  td::Replicated python =
      pool.replicate("_torch_deploy_triton.instance:Instance",
                     {ServerLibrary(), AddressOf(model), name, kind, gpu, takes_turns});
  return std::unique_ptr<Instance>(new Instance{std::move(pool), std::move(python)});
}

// Triton calls this for a model's instances at the same time. See load_turns.py.
std::unique_ptr<Instance> LoadTogetherOrInTurn(TritonInstance* instance) {
  static std::shared_mutex first_tries;
  try {
    const std::shared_lock trying(first_tries);
    return Load(instance, /*takes_turns=*/false);
  } catch (const td::Error& error) {
    if (error.type() != "_torch_deploy_asgi.load_turns.NotEnoughMemory") throw;
  }
  // Until the other first tries have ended, they hold memory that this one needs.
  first_tries.lock();
  first_tries.unlock();
  return Load(instance, /*takes_turns=*/true);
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

TritonError* TRITONBACKEND_GetBackendAttribute(TritonBackend*, TritonAttributes* attributes) {
  return TRITONBACKEND_BackendAttributeSetParallelModelInstanceLoading(attributes, true);
}

TritonError* TRITONBACKEND_ModelInitialize(TritonModel* model) {
  return ErrorOf([&] {
    const td::Pool pool(OptionsFor(model, "cpu"));
    pool.lookup("_torch_deploy_triton.model:configure")(ServerLibrary(), AddressOf(model));
  });
}

TritonError* TRITONBACKEND_ModelInstanceInitialize(TritonInstance* instance) {
  return ErrorOf([&] {
    Check(TRITONBACKEND_ModelInstanceSetState(instance, LoadTogetherOrInTurn(instance).release()));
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
    for (uint32_t at = 0; at < count; ++at) addresses.emplace_back(AddressOf(requests[at]));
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
