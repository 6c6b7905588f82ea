// A host for process_test.py: script_host INTERPRETERS SOURCE [ENDING].
// Runs SOURCE in every interpreter at once, then ends as ENDING says.
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include <clocale>
#include <cstdlib>
#include <iostream>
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

int main(int argc, char** argv) try {
  signal(SIGINT, SIG_DFL);
  td::PoolOptions options;
  options.interpreters = std::stoi(argv[1]);
  const td::Pool pool(options);
  pool.lookup("_torch_deploy_guest.session:execute").call_all({argv[2]});

  const std::string ending = argc > 3 ? argv[3] : "";
  if (ending == "exit-while-working") ExitWhileWorking(pool);
  if (ending == "fork") UseInChild(pool);
  if (ending == "interrupt") raise(SIGINT);
  if (ending == "locale") std::cout << setlocale(LC_CTYPE, nullptr) << std::endl;
  if (ending == "quit-at-once") _exit(0);
} catch (const td::Error& error) {
  std::cerr << error.what() << "\n" << error.traceback();
  return 1;
}
