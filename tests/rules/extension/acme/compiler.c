// Runs clang with the flags of a file in its own runfiles.
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int count, char** arguments) {
  char flags[4096];
  snprintf(flags, sizeof flags, "@%s.runfiles/%s", arguments[0], FLAGS);
  char* command[count + 2];
  command[0] = "clang";
  command[1] = flags;
  memcpy(command + 2, arguments + 1, count * sizeof(char*));
  execvp(command[0], command);
  perror(command[0]);
  return 1;
}
