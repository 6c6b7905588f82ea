#include "interpreter/loader/linking/system_cache.h"

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <iterator>
#include <map>
#include <string_view>

#include "interpreter/loader/elf/load_error.h"
#include "interpreter/loader/elf/processor.h"

namespace torch_deploy::loader {
namespace {

struct Header {
  char magic[20];
  uint32_t entry_count;
  uint32_t unused[6];
};

// Names are offsets from the header.
struct Entry {
  int32_t kind;
  uint32_t name;
  uint32_t path;
  uint32_t unused;
  uint64_t hardware_capabilities;
};

std::map<std::string, std::string> ReadCache() {
  std::ifstream file("/etc/ld.so.cache", std::ios::binary);
  // A system may have no cache, but a passing shortage must not be remembered as that.
  CheckSystemCall(file || (errno != EMFILE && errno != ENFILE), "cannot read /etc/ld.so.cache");
  std::string bytes(std::istreambuf_iterator<char>(file), {});
  // Before glibc 2.32, a table in an older format comes first.
  bytes.erase(0, bytes.find("glibc-ld.so.cache1.1"));
  if (bytes.size() < sizeof(Header)) return {};
  Header header;
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.entry_count > (bytes.size() - sizeof header) / sizeof(Entry)) return {};

  std::map<std::string, std::string> paths;
  for (size_t index = 0; index < header.entry_count; ++index) {
    Entry entry;
    std::memcpy(&entry, &bytes[sizeof header + index * sizeof entry], sizeof entry);
    if (entry.kind == kCacheFlags && entry.hardware_capabilities == 0 &&
        entry.name < bytes.size() && entry.path < bytes.size()) {
      paths.try_emplace(&bytes[entry.name], &bytes[entry.path]);
    }
  }
  return paths;
}

}  // namespace

std::optional<std::string> FindInSystemCache(const std::string& name) {
  static const auto& paths = *new auto(ReadCache());
  const auto found = paths.find(name);
  if (found == paths.end()) return std::nullopt;
  return found->second;
}

}  // namespace torch_deploy::loader
