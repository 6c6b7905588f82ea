#include "interpreter/guest/native/native_module.h"

#include <atomic>
#include <chrono>
#include <thread>

#include "interpreter/guest/native/messages.h"
#include "interpreter/guest/native/snapshots.h"
#include "interpreter/packed_files.h"

namespace torch_deploy::guest {
namespace {

// Each interpreter has an instance of this library, and so variables of its own.
const TdHost* host;
PackedFiles files;
PyObject* interrupted_type;
unsigned long interpreter_thread;
uint64_t running_serial;  // under the GIL; 0 outside run()
std::atomic<uint64_t> interrupted_serial;

std::optional<std::string_view> Utf8(PyObject* string) {
  Py_ssize_t size;
  const char* text = PyUnicode_AsUTF8AndSize(string, &size);
  if (!text) return std::nullopt;
  return std::string_view(text, size);
}

PyObject* ReadFile(PyObject*, PyObject* argument) {
  const auto name = Utf8(argument);
  if (!name) return nullptr;
  const auto contents = FindFile(*name);
  if (!contents) Py_RETURN_NONE;
  return PyMemoryView_FromMemory(const_cast<char*>(contents->data()), contents->size(), PyBUF_READ);
}

PyObject* ListFiles(PyObject*, PyObject* argument) {
  const auto prefix = Utf8(argument);
  PyObject* names = prefix ? PyList_New(0) : nullptr;
  if (!names) return nullptr;
  std::string_view previous;
  for (const TdFile* file = files.FirstFrom(*prefix); file != files.end; ++file) {
    std::string_view name = View(file->name);
    if (name.substr(0, prefix->size()) != *prefix) break;
    name.remove_prefix(prefix->size());
    name = name.substr(0, name.find('/'));
    if (name == previous) continue;
    previous = name;
    PyObject* item = PyUnicode_FromStringAndSize(name.data(), name.size());
    const bool added = item && PyList_Append(names, item) == 0;
    Py_XDECREF(item);
    if (!added) {
      Py_DECREF(names);
      return nullptr;
    }
  }
  return names;
}

// In C, so that an interruption can only ever land inside the function.
PyObject* Run(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  if (count != 2) return PyErr_Format(PyExc_TypeError, "run() needs a serial and a function");
  const uint64_t serial = PyLong_AsUnsignedLongLong(arguments[0]);
  if (PyErr_Occurred()) return nullptr;
  if (serial == 0) return PyObject_CallNoArgs(arguments[1]);
  if (interrupted_serial == serial) return PyErr_Format(interrupted_type, "before it began");
  running_serial = serial;
  PyObject* result = PyObject_CallNoArgs(arguments[1]);
  running_serial = 0;
  if (interrupted_serial == serial) PyThreadState_SetAsyncExc(interpreter_thread, nullptr);
  return result;
}

PyObject* WasInterrupted(PyObject*, PyObject* argument) {
  const uint64_t serial = PyLong_AsUnsignedLongLong(argument);
  return PyErr_Occurred() ? nullptr : PyBool_FromLong(serial && interrupted_serial == serial);
}

PyObject* AskHost(PyObject*, PyObject* arguments) {
  const char* service;
  PyObject *key, *tuple;
  OutgoingMessage message;
  if (!PyArg_ParseTuple(arguments, "sSO", &service, &key, &tuple) || !message.Read(tuple)) {
    return nullptr;
  }
  const TdBytes key_bytes{PyBytes_AS_STRING(key), static_cast<size_t>(PyBytes_GET_SIZE(key))};
  PyThreadState* state = PyEval_SaveThread();
  const TdMessage* answer = host->ask(host->context, service, key_bytes, message.get());
  PyEval_RestoreThread(state);
  if (!answer) Py_RETURN_NONE;
  return MessageToPython(*answer, *host);
}

PyObject* CreateModule() {
  static PyMethodDef methods[] = {{"read_file", ReadFile, METH_O, nullptr},
                                  {"list_files", ListFiles, METH_O, nullptr},
                                  {"run", _PyCFunction_CAST(Run), METH_FASTCALL, nullptr},
                                  {"was_interrupted", WasInterrupted, METH_O, nullptr},
                                  {"ask_host", AskHost, METH_VARARGS, nullptr},
                                  {"pack_references", PackReferences, METH_O, nullptr},
                                  {"take_references", TakeReferences, METH_O, nullptr},
                                  {"find_changed", FindChanged, METH_VARARGS, nullptr},
                                  {}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_torch_deploy_native", nullptr, -1,
                                   methods};
  interpreter_thread = PyThread_get_thread_ident();
  interrupted_type = PyErr_NewException("torch_deploy.Interrupted", PyExc_BaseException, nullptr);
  return interrupted_type ? PyModule_Create(&definition) : nullptr;
}

}  // namespace

void RegisterNativeModule(const TdStart& start) {
  host = start.host;
  files = {start.files, start.files + start.file_count};
  PyImport_AppendInittab("_torch_deploy_native", CreateModule);
}

std::optional<std::string_view> FindFile(std::string_view name) { return files.Find(name); }

bool HasFolder(std::string_view prefix) {
  const TdFile* file = files.FirstFrom(prefix);
  return file != files.end && View(file->name).substr(0, prefix.size()) == prefix;
}

void Interrupt(uint64_t serial, PyObject* is_importing) {
  uint64_t newest = interrupted_serial;
  while (newest < serial && !interrupted_serial.compare_exchange_weak(newest, serial)) {
  }
  for (bool must_wait = true; must_wait;) {
    const PyGILState_STATE state = PyGILState_Ensure();
    // A module whose import is cut short, torch above all, may never import again.
    PyObject* importing = PyObject_CallFunction(is_importing, "k", interpreter_thread);
    if (!importing) PyErr_Clear();
    must_wait = running_serial == serial && importing == Py_True;
    if (running_serial == serial && !must_wait) {
      PyThreadState_SetAsyncExc(interpreter_thread, interrupted_type);
    }
    Py_XDECREF(importing);
    PyGILState_Release(state);
    if (must_wait) std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

}  // namespace torch_deploy::guest
