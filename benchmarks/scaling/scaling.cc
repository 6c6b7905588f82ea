// How cost grows: with 4 interpreters and with 40, and with values of one size and ten times it.
#include <time.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <functional>
#include <iterator>
#include <utility>
#include <vector>

#include "torch_deploy/torch_deploy.h"

namespace td = torch_deploy;

namespace {

double ProcessorSeconds() { return static_cast<double>(clock()) / CLOCKS_PER_SEC; }

// Without the pages of files, which all interpreters share.
double Mebibytes() {
  double size, resident, of_files;
  std::ifstream("/proc/self/statm") >> size >> resident >> of_files;
  return (resident - of_files) * 4 / 1024;
}

double Mappings() {
  std::ifstream maps("/proc/self/maps");
  return std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
}

void MeasureInterpreters() {
  std::puts("interpreters | for each: processor seconds, MiB, mappings");
  const double seconds = ProcessorSeconds(), mebibytes = Mebibytes(), mappings = Mappings();
  std::vector<td::Pool> pools;
  int count = 0;
  for (const int total : {4, 40}) {
    td::PoolOptions options;
    options.interpreters = total - std::exchange(count, total);
    pools.emplace_back(options).lookup("torch:ones").call_all({1});
    std::printf("%12d | %.2f, %.0f, %.0f\n", total, (ProcessorSeconds() - seconds) / total,
                (Mebibytes() - mebibytes) / total, (Mappings() - mappings) / total);
  }
}

double MicrosecondsToEcho(const td::Replicated& echo, const td::Value& value) {
  const td::Args args{value};
  double best = 1e9;
  for (int round = 0; round < 30; ++round) {
    const double start = ProcessorSeconds();
    echo.call(args);
    best = std::min(best, ProcessorSeconds() - start);
  }
  return best * 1e6;
}

td::Value DictOfStrings(int size) {
  td::Dict items;
  for (int index = 0; index < size; ++index) items.emplace_back(std::to_string(index), "text");
  return items;
}

void MeasureValues() {
  const td::Pool pool;
  pool.acquire().exec("echo = lambda value: value");
  const td::Replicated echo = pool.lookup("__main__:echo");
  const auto measure = [&](const char* name, int size, std::function<td::Value(int)> make) {
    const double usual = MicrosecondsToEcho(echo, make(size));
    const double large = MicrosecondsToEcho(echo, make(10 * size));
    std::printf("%s of %d | %.0f, %.0f, %.1f\n", name, size, usual, large, large / usual);
  };
  std::puts("value, there and back | processor microseconds, at ten times the size, ratio");
  measure("list of ints", 1000, [](int size) { return std::vector<int>(size, 7); });
  measure("dict of strings", 1000, DictOfStrings);
  measure("string", 100000, [](int size) { return std::string(size, 'x'); });
}

}  // namespace

int main() {
  MeasureInterpreters();
  MeasureValues();
}
