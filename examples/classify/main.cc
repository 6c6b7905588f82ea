// Classifies each line of a file with transformers, on several interpreters at once.
#include <getopt.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdlib>
#include <deque>
#include <iomanip>
#include <iostream>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "torch_deploy/torch_deploy.h"

namespace td = torch_deploy;

namespace {

constexpr const char* kUsage =
    "Usage: classify [--interpreters N] [--device cpu|cuda] [--model NAME_OR_FOLDER]"
    " [--input FILE]\n"
    "Prints LABEL<TAB>score<TAB>text for each line of FILE that is not blank. FILE is UTF-8.\n";

struct UsageError : std::runtime_error {
  using runtime_error::runtime_error;
};

struct Settings {
  int interpreters = std::clamp<int>(std::thread::hardware_concurrency(), 1, 4);
  std::string device = "cpu";
  // Empty for the defaults.
  std::string model;
  std::string input;
  bool wants_help = false;
};

int ParseCount(const std::string& text) {
  int count = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, count).ptr != end || count < 1) {
    throw UsageError("--interpreters needs a whole number from 1 up, not '" + text + "'");
  }
  return count;
}

Settings ParseArguments(int argc, char** argv) {
  static const option kOptions[] = {{"interpreters", required_argument, nullptr, 'n'},
                                    {"device", required_argument, nullptr, 'd'},
                                    {"model", required_argument, nullptr, 'm'},
                                    {"input", required_argument, nullptr, 'i'},
                                    {"help", no_argument, nullptr, 'h'},
                                    {}};
  Settings settings;
  for (int code; (code = getopt_long(argc, argv, ":h", kOptions, nullptr)) != -1;) {
    if (code == '?') throw UsageError(std::string("unknown option ") + argv[optind - 1]);
    if (code == ':' || (optarg && !*optarg)) throw UsageError("an option lacks its value");
    if (code == 'n') settings.interpreters = ParseCount(optarg);
    if (code == 'd') settings.device = optarg;
    if (code == 'm') settings.model = optarg;
    if (code == 'i') settings.input = optarg;
    if (code == 'h') settings.wants_help = true;
  }
  if (optind < argc) throw UsageError(std::string("unexpected argument ") + argv[optind]);
  if (settings.device != "cpu" && settings.device.rfind("cuda", 0) != 0) {
    throw UsageError("--device is cpu or cuda, not '" + settings.device + "'");
  }
  return settings;
}

double SecondsSince(td::Clock::time_point start) {
  return std::chrono::duration<double>(td::Clock::now() - start).count();
}

constexpr size_t kMaxBatch = 32;

// Lines of like length run together, if the model can be padded.
td::Replicated Batched(const td::Replicated& classifier) {
  td::BatchOptions options{kMaxBatch};
  options.pad.emplace();
  for (const auto& [name, value] : classifier.attr("fill")().as_dict()) {
    options.pad->fill[name.as_string()] = value.as_double();
  }
  return options.pad->fill.empty() ? classifier : classifier.batched(options);
}

// Keeps every interpreter supplied with numbered lines, and prints the answers in order.
void ClassifyAll(const td::Replicated& classifier, const std::vector<td::Value>& lines,
                 size_t most_pending) {
  const auto start = td::Clock::now();
  auto last_report = start;
  std::deque<td::Future> pending;
  for (size_t done = 0; done < lines.size(); ++done) {
    while (pending.size() < most_pending && done + pending.size() < lines.size()) {
      pending.push_back(classifier.call_async({td::List{lines[done + pending.size()][1]}}));
    }
    const td::Value answer = pending.front().get()[0];
    pending.pop_front();
    std::cout << answer[0].as_string() << '\t' << answer[1].as_double() << '\t'
              << lines[done][1].as_string() << '\n';
    if (SecondsSince(last_report) >= 2) {
      std::cerr << done + 1 << " of " << lines.size() << " lines\n";
      last_report = td::Clock::now();
    }
  }
  if (!std::cout.flush()) throw std::runtime_error("cannot write to the standard output");
  const double seconds = SecondsSince(start);
  std::cerr << "Classified " << lines.size() << " lines in " << seconds << " s ("
            << lines.size() / seconds << " lines/s)\n";
}

void Run(const Settings& settings) {
  // `bazel run` starts a program in its runfiles.
  if (const char* typed_in = std::getenv("BUILD_WORKING_DIRECTORY"); typed_in && chdir(typed_in)) {
    throw std::runtime_error(std::string("cannot enter ") + typed_in);
  }
  std::cout << std::fixed << std::setprecision(6);
  std::cerr << std::fixed << std::setprecision(2);

  td::PoolOptions options;
  options.interpreters = settings.interpreters;
  options.devices = {settings.device};
  td::Pool pool(options);
  const td::Value lines =
      pool.lookup("examples.classify.lines:read_lines")(td::Bytes{settings.input});

  std::cerr << "Loading the model into " << pool.size() << " interpreters on " << settings.device
            << "\n";
  const td::Replicated classifier =
      pool.replicate("examples.classify.classifier:Classifier", {settings.model, settings.device},
                     td::ReplicateOptions{td::Share::kParameters, /*cuda_graphs=*/true});
  classifier.attr("check_lines")(lines);
  ClassifyAll(Batched(classifier), lines.as_list(), 8 * kMaxBatch * pool.size());
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const Settings settings = ParseArguments(argc, argv);
    if (settings.wants_help) {
      std::cout << kUsage;
    } else {
      Run(settings);
    }
    return 0;
  } catch (const UsageError& error) {
    std::cerr << "classify: " << error.what() << "\n" << kUsage;
    return 2;
  } catch (const std::exception& error) {
    std::cerr << "classify: " << error.what() << "\n";
    return 1;
  }
}
