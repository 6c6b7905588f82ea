#include "interpreter/host/payload.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

#include "interpreter/host/registry.h"
#include "interpreter/loader/elf_file.h"
#include "interpreter/loader/library.h"
#include "interpreter/loader/load_error.h"
#include "torch_deploy/error.h"

namespace torch_deploy::internal {
namespace {

constexpr const char* kPreferredVariants[] = {"all", "cuda", "rocm", "cpu"};

// rules/private/tools/pack_files.py writes these. The section holds one pack after another.
struct PackHeader {
  char magic[8];
  uint64_t size;
  uint64_t file_count;
};
struct PackEntry {
  uint64_t name_offset, name_size, contents_offset, contents_size;
};

std::string_view Slice(std::string_view bytes, uint64_t offset, uint64_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset) {
    throw loader::LoadError("its files are truncated or corrupt");
  }
  return bytes.substr(offset, size);
}

template <class T>
T ReadAt(std::string_view bytes, uint64_t offset) {
  T value;
  std::memcpy(&value, Slice(bytes, offset, sizeof value).data(), sizeof value);
  return value;
}

std::vector<TdFile> ReadPacks(std::string_view section) {
  std::vector<TdFile> files;
  while (!section.empty()) {
    const auto header = ReadAt<PackHeader>(section, 0);
    if (std::memcmp(header.magic, "TDFILES1", 8) != 0 || header.size < sizeof header) {
      throw loader::LoadError("its files are in an unknown format");
    }
    const std::string_view pack = Slice(section, 0, header.size);
    for (uint64_t index = 0; index < header.file_count; ++index) {
      const auto entry = ReadAt<PackEntry>(pack, sizeof header + index * sizeof(PackEntry));
      const auto name = Slice(pack, entry.name_offset, entry.name_size);
      const auto contents = Slice(pack, entry.contents_offset, entry.contents_size);
      files.push_back({{name.data(), name.size()}, {contents.data(), contents.size()}});
    }
    section.remove_prefix(header.size);
  }
  std::sort(files.begin(), files.end(),
            [](const TdFile& a, const TdFile& b) { return View(a.name) < View(b.name); });
  return files;
}

// An archive that was linked by hand has not registered, but --export-dynamic shows its symbols.
std::map<std::string, std::string_view> LinkedPayloads() {
  auto linked = Registry::Get().payloads;
  for (const std::string variant : kPreferredVariants) {
    const std::string symbol = "_binary_torch_deploy_payload_" + variant;
    const auto* start = static_cast<const char*>(dlsym(RTLD_DEFAULT, (symbol + "_start").c_str()));
    const auto* end = static_cast<const char*>(dlsym(RTLD_DEFAULT, (symbol + "_end").c_str()));
    if (start && end) linked.try_emplace(variant, start, end - start);
  }
  return linked;
}

}  // namespace

Payload::Payload(std::string_view library) : library_(library) {
  files_ = ReadPacks(loader::ElfFile(library).Section(".torch_deploy_files").value_or(""));
  for (const TdFile& file : files_) {
    if (View(file.name) == "manifest") manifest_ = Manifest(View(file.contents));
  }
}

const Payload& Payload::Find(const std::string& variant) {
  const std::lock_guard lock(loader::LoaderMutex());
  static auto& parsed = *new std::map<std::string, const Payload*>;
  const auto linked = LinkedPayloads();
  std::string others;
  for (const std::string candidate : kPreferredVariants) {
    if (!linked.count(candidate)) continue;
    if (!variant.empty() && variant != candidate) {
      others += (others.empty() ? "" : ", ") + candidate;
      continue;
    }
    try {
      if (!parsed[candidate]) parsed[candidate] = new Payload(linked.at(candidate));
      return *parsed[candidate];
    } catch (const loader::LoadError& error) {
      throw Error(Error::Kind::kSetup, "The embedded interpreter '" + candidate +
                                           "' is damaged: " + error.what() + ". Build it again.");
    }
  }
  if (!others.empty()) {
    throw Error(Error::Kind::kSetup,
                "The variant '" + variant + "' is not linked into this program. It has: " + others);
  }
  throw Error(Error::Kind::kSetup,
              "No interpreter is linked into this program. Build it with deploy_binary, or add"
              " @rules_pytorch//interpreter:embedded_cpu or :embedded_cuda to its deps.");
}

}  // namespace torch_deploy::internal
