// All that the host and a payload share. Plain C types, so that they may come from different
// compilers. Raise TD_ABI_VERSION with any change here, or to the formats of docs/architecture.md.
#pragma once

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#define TD_ABI_VERSION 6
// The one symbol that a payload exports: a TdGuest.
#define TD_GUEST_SYMBOL "torch_deploy_guest"

extern "C" {

struct TdBytes {
  const char* data;
  size_t size;
};

// The sender has no more use for memory that is given. Any other is lent, and both sides see it.
enum { TD_TENSOR_READ_ONLY = 1, TD_TENSOR_NUMPY = 2, TD_TENSOR_GIVEN = 4 };

// The receiver may use `view` until it gives `owner` to the sender's `release`.
struct TdTensor {
  const DLTensor* view;
  uint32_t flags;
  void* owner;
};

// Encoded values, which refer to the tensors and to objects of the guest by position.
struct TdMessage {
  TdBytes bytes;
  const TdTensor* tensors;
  size_t tensor_count;
  const uint64_t* objects;
  size_t object_count;
};

struct TdRequest {
  // Rises with each request on the interpreter's own thread. 0 for one on any other thread.
  uint64_t serial;
  // A name in _torch_deploy_guest/calls/path.py.
  const char* operation;
  // An object and a dotted path from it, or 0 and "module:path".
  uint64_t target;
  TdBytes path;
  // The number under which the guest keeps the result, for the operations that do.
  uint64_t result;
  int has_stream;
  void* stream;
  // Whether other requests get the same tensors, so that it must copy those that are given.
  int shares_arguments;
  // How many interpreters it could have gone to, or 0 if it was meant for this one.
  int choices;
  // Whether a coroutine may get TD_REPLY_PENDING. Otherwise the reply waits for it.
  int may_suspend;
  // The operation's own arguments, if it has any.
  const TdMessage* settings;
  // For the host's `reply`.
  void* reply_context;
  // One, or one for each call of a batch. Each gets a reply.
  const TdMessage* arguments;
  size_t argument_count;
};

enum {
  // The message is the tuple (type, message, traceback, pickle or None).
  TD_REPLY_FAILURE,
  TD_REPLY_RESULT,
  // A result of one of a module's mutators, which counts as an update.
  TD_REPLY_EFFECT,
  // No outcome yet. Ask with the operation "resume", and this request's serial as `result`.
  TD_REPLY_PENDING,
  // A result, which is None.
  TD_REPLY_NONE,
};

// No function here throws.
struct TdHost {
  void* context;
  // Under the GIL.
  void (*reply)(void* reply_context, int kind, const TdMessage* message);
  // On any thread, GIL or not. It only queues the tensor.
  void (*release)(void* context, void* owner);
  // Without the GIL, and may block. The answer lasts until the thread asks again; null is none.
  const TdMessage* (*ask)(void* context, const char* service, TdBytes key,
                          const TdMessage* message);
  // On any thread. Sends `wake_signal` to the interpreter's own.
  void (*wake)(void* context);
};

struct TdFile {
  TdBytes name;
  TdBytes contents;
};

// `host` and `files` last for good.
struct TdStart {
  const TdHost* host;
  // Sorted by name, and named from `prefix`.
  const TdFile* files;
  size_t file_count;
  const char* prefix;
  const char* stdlib;
  // Python's command line: sys.executable, and then flags such as -O.
  const char* const* arguments;
  size_t argument_count;
  // The host handles it by doing nothing, so it only ends a wait.
  int wake_signal;
};

// Call these on the interpreter's own thread and without its GIL, except where noted.
struct TdGuest {
  uint32_t abi_version;
  // Returns null, or why Python did not start.
  const char* (*start)(const TdStart* start);
  // Also on another thread, where it takes the GIL in turns with the interpreter's own.
  void (*dispatch)(const TdRequest* request);
  void (*release)(void* owner);
  // On another thread. Raises an exception in that request, or cancels its coroutine.
  void (*interrupt)(uint64_t serial);
  // Finalizes Python, after the guest's boot/ending.py has run. No other thread may be in a
  // function of this table. The tensors that have not been released keep their memory.
  void (*finalize)(void);
  // In a signal handler, on any thread. Whether this thread runs the guest's Python.
  int (*knows_this_thread)(void);
  // Likewise. Prints this thread's Python stack, or else that of the interpreter's own thread.
  void (*print_stack)(void);
  // On any thread, with no wait. Writes where the interpreter's own thread is in the user's code,
  // and returns the length.
  size_t (*sample_stack)(char* text, size_t capacity);
};

}  // extern "C"
