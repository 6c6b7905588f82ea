// Uses parts of libstdc++ that GCC 7's lacks, together with parts that it has.
#include <exception>
#include <filesystem>
#include <sstream>
#include <stdexcept>
#include <string>
#include <thread>

extern "C" const char* describe() {
  static std::string description;
  std::exception_ptr error;
  std::thread([&] {
    try {
      description = std::filesystem::canonical("/no/such/file");
    } catch (...) {
      error = std::current_exception();
    }
  }).join();
  std::stringstream text;
  try {
    std::rethrow_exception(error);
  } catch (const std::system_error& caught) {
    text << caught.code().value() << ' ' << (caught.code() == std::errc::no_such_file_or_directory)
         << ' ' << 2.5 << ' ' << std::filesystem::path("a/b.txt").extension();
  }
  description = text.str();
  return description.c_str();
}
