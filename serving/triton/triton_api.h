// The few functions of Triton's C API that backend.cc calls. No wheel has Triton's own headers.
// The server's process defines them.
#pragma once

#include <cstdint>

extern "C" {

struct TritonAttributes;
struct TritonBackend;
struct TritonError;
struct TritonInstance;
struct TritonModel;
struct TritonRequest;
struct TritonResponse;

enum { kTritonInternalError = 1 };
enum { kTritonLogError = 2 };
enum { kTritonFinalResponse = 1 };
enum { kTritonReleaseAll = 1 };

TritonError* TRITONSERVER_ErrorNew(int code, const char* message);
void TRITONSERVER_ErrorDelete(TritonError*);
const char* TRITONSERVER_ErrorMessage(TritonError*);
TritonError* TRITONSERVER_LogMessage(int level, const char* file, int line, const char* message);
const char* TRITONSERVER_InstanceGroupKindString(int kind);

TritonError* TRITONBACKEND_BackendAttributeSetParallelModelInstanceLoading(TritonAttributes*, bool);
TritonError* TRITONBACKEND_BackendArtifacts(TritonBackend*, int* type, const char** folder);
TritonError* TRITONBACKEND_ModelBackend(TritonModel*, TritonBackend**);

TritonError* TRITONBACKEND_ModelInstanceName(TritonInstance*, const char** name);
TritonError* TRITONBACKEND_ModelInstanceKind(TritonInstance*, int* kind);
TritonError* TRITONBACKEND_ModelInstanceDeviceId(TritonInstance*, int32_t* device);
TritonError* TRITONBACKEND_ModelInstanceModel(TritonInstance*, TritonModel**);
TritonError* TRITONBACKEND_ModelInstanceState(TritonInstance*, void** state);
TritonError* TRITONBACKEND_ModelInstanceSetState(TritonInstance*, void* state);
// The times are nanoseconds of the steady clock.
TritonError* TRITONBACKEND_ModelInstanceReportStatistics(TritonInstance*, TritonRequest*,
                                                         bool succeeded, uint64_t start,
                                                         uint64_t compute_start,
                                                         uint64_t compute_end, uint64_t end);
TritonError* TRITONBACKEND_ModelInstanceReportBatchStatistics(TritonInstance*, uint64_t rows,
                                                              uint64_t start,
                                                              uint64_t compute_start,
                                                              uint64_t compute_end, uint64_t end);

TritonError* TRITONBACKEND_RequestRelease(TritonRequest*, uint32_t flags);
TritonError* TRITONBACKEND_ResponseNew(TritonResponse**, TritonRequest*);
TritonError* TRITONBACKEND_ResponseSend(TritonResponse*, uint32_t flags, TritonError*);

}  // extern "C"
