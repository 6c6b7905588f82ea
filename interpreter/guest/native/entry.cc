// The payload's table of functions. It starts Python, and hands each request to the Python half.
#include <Python.h>

#include <algorithm>
#include <string>

#include "interpreter/abi.h"
#include "interpreter/guest/native/messages.h"
#include "interpreter/guest/native/native_module.h"
#include "interpreter/guest/native/stack.h"
#include "interpreter/guest/native/stack_sample.h"

namespace torch_deploy::guest {
namespace {

constexpr const char* kPackagesFolder = "lib/embedded";
constexpr size_t kPycHeaderSize = 16;

const TdHost* host;
PyThreadState* thread_state;
PyObject* dispatch_function;
PyObject* interrupt_function;

class Gil {
 public:
  Gil() = default;
  Gil(const Gil&) = delete;
  ~Gil() { PyGILState_Release(state_); }

 private:
  const PyGILState_STATE state_ = PyGILState_Ensure();
};

// `encodings` is the first module that Python imports. importer.py takes its place, and makes
// the files in the payload importable.
bool FreezeImporter() {
  const auto code = FindFile(std::string(kPackagesFolder) +
                             "/_torch_deploy_guest/boot/__pycache__/importer.cpython-" +
                             Py_STRINGIFY(PY_MAJOR_VERSION) Py_STRINGIFY(PY_MINOR_VERSION) ".pyc");
  if (!code || code->size() < kPycHeaderSize) return false;
  static _frozen modules[2];
  modules[0].name = "encodings";
  modules[0].code = reinterpret_cast<const unsigned char*>(code->data()) + kPycHeaderSize;
  modules[0].size = code->size() - kPycHeaderSize;
  PyImport_FrozenModules = modules;
  return true;
}

// The locale, the signals and the C streams are the host's, and stay as they are.
PyStatus Initialize(const TdStart& start) {
  PyPreConfig preconfig;
  PyPreConfig_InitPythonConfig(&preconfig);
  preconfig.configure_locale = 0;
  preconfig.utf8_mode = 1;
  char** arguments = const_cast<char**>(start.arguments);
  PyStatus status = Py_PreInitializeFromBytesArgs(&preconfig, start.argument_count, arguments);

  PyConfig config;
  PyConfig_InitPythonConfig(&config);
  config.configure_c_stdio = 0;
  config.install_signal_handlers = 0;
  config.pathconfig_warnings = 0;
  config.site_import = 0;
  config.user_site_directory = 0;
  config.write_bytecode = 0;
  config.module_search_paths_set = 1;
  const auto set = [&](wchar_t*& field, const char* value) {
    if (!PyStatus_Exception(status)) status = PyConfig_SetBytesString(&config, &field, value);
  };
  set(config.home, start.prefix);
  set(config.executable, arguments[0]);
  set(config.base_executable, arguments[0]);
  if (!PyStatus_Exception(status)) {
    status = PyConfig_SetBytesArgv(&config, start.argument_count, arguments);
  }
  const std::string stdlib = start.stdlib;
  for (const std::string& folder :
       {stdlib, stdlib + "/lib-dynload", std::string(kPackagesFolder)}) {
    wchar_t* path = nullptr;
    set(path, (start.prefix + ("/" + folder)).c_str());
    if (path) status = PyWideStringList_Append(&config.module_search_paths, path);
    PyMem_RawFree(path);
  }
  if (!PyStatus_Exception(status)) status = Py_InitializeFromConfig(&config);
  PyConfig_Clear(&config);
  return status;
}

// site.main() would add the packages of the machine's Python, so import_path.py does its work. The
// flag is then wrong, and multiprocessing would start children with -S, which skips .pth files.
bool ImportSite() {
  constexpr int kNoSiteFlag = 6;
  if (!PyImport_ImportModule("site")) return false;
  PyStructSequence_SetItem(PySys_GetObject("flags"), kNoSiteFlag, PyLong_FromLong(0));
  return true;
}

bool ImportPythonHalf() {
  if (!ImportSite()) return false;
  if (HasFolder("frozen/") && !PyImport_ImportModule("_torch_deploy_guest.boot.frozen"))
    return false;
  PyObject* module = PyImport_ImportModule("_torch_deploy_guest.boot.entry");
  return module && (dispatch_function = PyObject_GetAttrString(module, "dispatch")) &&
         (interrupt_function = PyObject_GetAttrString(module, "interrupt"));
}

const char* Start(const TdStart* start) {
  host = start->host;
  RegisterNativeModule(*start);
  if (!FreezeImporter()) return "the payload has no importer for this Python";
  if (const PyStatus status = Initialize(*start); PyStatus_Exception(status)) {
    return status.err_msg ? status.err_msg : "it asked to exit";
  }
  PyImport_FrozenModules = nullptr;
  const bool imported = ImportPythonHalf();
  if (!imported) PyErr_WriteUnraisable(nullptr);
  thread_state = PyEval_SaveThread();
  return imported ? nullptr : "the payload's modules did not import; see the standard error";
}

bool SendReplies(PyObject* replies, void* context) {
  for (Py_ssize_t index = 0; index < PyList_Size(replies); ++index) {
    int kind;
    PyObject* tuple;
    OutgoingMessage message;
    if (!PyArg_ParseTuple(PyList_GET_ITEM(replies, index), "iO", &kind, &tuple) ||
        !message.Read(tuple)) {
      return false;
    }
    host->reply(context, kind, message.get());
  }
  return !PyErr_Occurred();
}

// The host fails the calls that get no reply.
void Dispatch(const TdRequest* request) {
  const Gil gil;
  PyObject* arguments = PyList_New(request->argument_count);
  for (size_t index = 0; arguments && index < request->argument_count; ++index) {
    PyObject* message = MessageToPython(request->arguments[index], *host);
    PyList_SET_ITEM(arguments, index, message);
    if (!message) Py_CLEAR(arguments);
  }
  using Number = unsigned long long;
  PyObject* replies = PyObject_CallFunction(
      dispatch_function, "(KsKNKNiiiN)N", Number{request->serial}, request->operation,
      Number{request->target},
      PyUnicode_DecodeUTF8(request->path.data, request->path.size, "replace"),
      Number{request->result},
      request->has_stream ? PyLong_FromVoidPtr(request->stream) : Py_NewRef(Py_None),
      request->shares_arguments, request->choices, request->may_suspend,
      request->settings ? MessageToPython(*request->settings, *host) : Py_NewRef(Py_None),
      arguments);
  if (!replies || !SendReplies(replies, request->reply_context)) {
    PyErr_WriteUnraisable(dispatch_function);
  }
  Py_XDECREF(replies);
}

void Release(void* owner) {
  const Gil gil;
  Py_DECREF(static_cast<PyObject*>(owner));
}

void InterruptRequest(uint64_t serial) { Interrupt(serial, interrupt_function); }

void Finalize() {
  PyEval_RestoreThread(thread_state);
  Py_CLEAR(dispatch_function);
  Py_CLEAR(interrupt_function);
  Py_FinalizeEx();
}

int KnowsThisThread() { return PyGILState_GetThisThreadState() != nullptr; }

void PrintThisStack() {
  PyThreadState* own = PyGILState_GetThisThreadState();
  PrintStack(own ? own : thread_state);
}

size_t SampleOwnStack(char* text, size_t capacity) {
  const std::string stack = SampleStack(thread_state);
  return stack.copy(text, capacity, stack.size() - std::min(stack.size(), capacity));
}

}  // namespace

extern "C" __attribute__((visibility("default"))) const TdGuest torch_deploy_guest = {
    TD_ABI_VERSION, Start,           Dispatch,       Release,       InterruptRequest,
    Finalize,       KnowsThisThread, PrintThisStack, SampleOwnStack};

}  // namespace torch_deploy::guest
