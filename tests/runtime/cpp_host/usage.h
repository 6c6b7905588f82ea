#pragma once

#include <filesystem>
#include <fstream>

// What the process has now.
struct Usage {
  Usage() {
    // Pages of files come and go with the machine's other work, and could hide growth.
    long mapped, resident, of_files;
    std::ifstream("/proc/self/statm") >> mapped >> resident >> of_files;
    mebibytes = (resident - of_files) * 4.0 / 1024;
  }
  static long Count(const char* folder) {
    return std::distance(std::filesystem::directory_iterator(folder), {});
  }

  double mebibytes;
  long descriptors = Count("/proc/self/fd");
};
