#include "interpreter/loader/replacements.h"

#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>

#include "interpreter/loader/environment.h"

namespace torch_deploy::loader {
namespace {

thread_local std::string pending_error;
pid_t host_process;

char* Dlerror() {
  static thread_local std::string returned;
  char* from_system = dlerror();
  returned = std::move(pending_error);
  pending_error.clear();
  return returned.empty() ? from_system : returned.data();
}

// Other threads may still be running the library while exit() destroys its statics.
int IgnoreAtExit(void (*)(void*), void*, void*) { return 0; }

// How the process stops is the host's business. A forked child is the guest's own process.
bool BelongsToHost(int number) {
  return getpid() == host_process && (number == SIGINT || number == SIGTERM || number == SIGHUP ||
                                      number == SIGQUIT || number == SIGPIPE);
}

int Sigaction(int number, const struct sigaction* action, struct sigaction* previous) {
  return sigaction(number, BelongsToHost(number) ? nullptr : action, previous);
}

sighandler_t Signal(int number, sighandler_t handler) {
  if (!BelongsToHost(number)) return signal(number, handler);
  struct sigaction current;
  return sigaction(number, nullptr, &current) == 0 ? current.sa_handler : SIG_ERR;
}

template <class Function>
void* Address(Function* function) {
  return reinterpret_cast<void*>(function);
}

}  // namespace

const Replacements& ProcessReplacements() {
  static const Replacements* const replacements = [] {
    host_process = getpid();
    return new Replacements{
        {"__cxa_atexit", Address(IgnoreAtExit)}, {"dlerror", Address(Dlerror)},
        {"putenv", Address(PutVariable)},        {"setenv", Address(SetVariable)},
        {"sigaction", Address(Sigaction)},       {"signal", Address(Signal)},
        {"unsetenv", Address(UnsetVariable)},
    };
  }();
  return *replacements;
}

void SetDlerror(std::string message) {
  dlerror();  // Forgets the lookups that the loader made on the way.
  pending_error = std::move(message);
}

}  // namespace torch_deploy::loader
