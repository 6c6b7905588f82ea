// A host for tests: script_host INTERPRETERS SOURCE [ENDING].
// Runs SOURCE in every interpreter at once, then ends as ENDING says. HOST_HANDLES lists signals
// for which it has a handler.
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include <clocale>
#include <cstdlib>
#include <iostream>
#include <sstream>
#include <thread>

#include "torch_deploy/torch_deploy.h"

namespace td = torch_deploy;

// Keeps every interpreter in the script's work(), from threads that are never joined.
void ExitWhileWorking(const td::Pool& pool) {
  const td::Replicated work = pool.lookup("__main__:work");
  for (int index = 0; index < pool.size(); ++index) std::thread([work] { work(); }).detach();
  std::this_thread::sleep_for(std::chrono::milliseconds(500));
  std::exit(7);
}

void UseInChild(const td::Pool& pool) {
  const td::Replicated absolute = pool.lookup("builtins:abs");
  if (fork() == 0) {
    try {
      absolute(-1);
    } catch (const td::Error& error) {
      std::cout << error.what() << std::endl;
    }
    pool.close();
    std::cout << "child: " << td::Pool().lookup("builtins:abs")(-2).as_int() << std::endl;
    std::exit(0);
  }
  int status;
  wait(&status);
  std::cout << "status " << status << ", parent: " << absolute(-3).as_int() << std::endl;
}

void OnSignal(int number) {
  dprintf(STDOUT_FILENO, "the host got %d\n", number);
  if (number == SIGSEGV) _exit(9);
}

void WaitForSigterm() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  kill(getpid(), SIGTERM);
  std::cout << "waited for " << sigwaitinfo(&signals, nullptr) << std::endl;
}

int main(int argc, char** argv) try {
  signal(SIGINT, SIG_DFL);
  std::istringstream handled(getenv("HOST_HANDLES") ? getenv("HOST_HANDLES") : "");
  for (int number; handled >> number;) signal(number, OnSignal);
  td::PoolOptions options;
  options.interpreters = std::stoi(argv[1]);
  const td::Pool pool(options);
  pool.lookup("_torch_deploy_guest.boot.session:execute").call_all({argv[2]});

  const std::string ending = argc > 3 ? argv[3] : "";
  if (ending == "abort") std::abort();
  if (ending == "another-pool") td::Pool{};
  if (ending == "exit-while-working") ExitWhileWorking(pool);
  if (ending == "fork") UseInChild(pool);
  if (ending == "interrupt") raise(SIGINT);
  if (ending == "locale") std::cout << setlocale(LC_CTYPE, nullptr) << std::endl;
  if (ending == "quit-at-once") _exit(0);
  if (ending == "sigwait") WaitForSigterm();
} catch (const td::Error& error) {
  std::cerr << error.what() << "\n" << error.traceback();
  return 1;
}
