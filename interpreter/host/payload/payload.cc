#include "interpreter/host/payload/payload.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "interpreter/host/payload/registry.h"
#include "interpreter/loader/elf/elf_file.h"
#include "interpreter/loader/elf/load_error.h"
#include "interpreter/loader/linking/library.h"
#include "torch_deploy/error.h"

namespace torch_deploy::internal {
namespace {

// As in rules/private/variants.bzl, and the best first.
struct Variant {
  const char* name;
  const char* suffix;
  const char* symbol;
};
constexpr Variant kVariants[] = {
    {"all", "all", "_binary_torch_deploy_payload_all"},
    {"cuda", "cuda", "_binary_torch_deploy_payload_cuda"},
    {"cuda_legacy", "cuda", "_binary_libtorch_deployinterpreter_cuda_so"},
    {"rocm", "rocm", "_binary_torch_deploy_payload_rocm"},
    {"cpu", "cpu", "_binary_torch_deploy_payload_cpu"},
};

// rules/private/embed/pack_files.py writes these. The section holds one pack after another.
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

std::optional<std::string_view> LinkedBytes(const Variant& variant) {
  const auto& registered = Registry::Get().payloads;
  if (const auto found = registered.find(variant.name); found != registered.end()) {
    return found->second;
  }
  // An archive that was linked by hand has not registered, but --export-dynamic shows its symbols.
  const std::string symbol = variant.symbol;
  const auto* start = static_cast<const char*>(dlsym(RTLD_DEFAULT, (symbol + "_start").c_str()));
  const auto* end = static_cast<const char*>(dlsym(RTLD_DEFAULT, (symbol + "_end").c_str()));
  if (!start || !end) return std::nullopt;
  return std::string_view(start, end - start);
}

const Variant& Choose(const std::string& wanted) {
  std::string others;
  for (const Variant& variant : kVariants) {
    if (!LinkedBytes(variant)) continue;
    if (wanted.empty() || wanted == variant.name || wanted == variant.suffix) return variant;
    others += (others.empty() ? "" : ", ") + std::string(variant.name);
  }
  if (!others.empty()) {
    throw Error(Error::Kind::kSetup, "The variant '" + wanted +
                                         "' is not linked into this program. It has: " + others +
                                         ". Correct the pool's variant, or TORCH_DEPLOY_VARIANT.");
  }
  throw Error(Error::Kind::kSetup,
              "No interpreter is linked into this program. Build it with deploy_binary, or add"
              " @rules_pytorch//interpreter:embedded_cpu or :embedded_cuda to its deps.");
}

void CheckLinkedOnce(const std::string& variant) {
  const std::set<std::string>& targets = Registry::Get().targets[variant];
  if (targets.size() < 2) return;
  throw Error(Error::Kind::kSetup, "This process has two payloads named '" + variant +
                                       "': " + *targets.begin() + " and " + *targets.rbegin() +
                                       ". Link only one of them.");
}

}  // namespace

Payload::Payload(std::string_view library) : library_(library) {
  files_ = ReadPacks(loader::ElfFile(library).Section(".torch_deploy_files").value_or(""));
  manifest_ = Manifest(File("manifest").value_or(""));
}

std::optional<std::string_view> Payload::File(std::string_view name) const {
  return PackedFiles{files_.data(), files_.data() + files_.size()}.Find(name);
}

const Payload& Payload::Find(const std::string& variant) {
  const std::lock_guard lock(loader::LoaderMutex());
  static auto& parsed = *new std::map<std::string, const Payload*>;
  const char* variable = getenv("TORCH_DEPLOY_VARIANT");
  const std::string wanted = variant.empty() && variable ? variable : variant;
  const Variant& chosen = Choose(wanted);
  CheckLinkedOnce(chosen.name);
  try {
    if (!parsed[chosen.name]) parsed[chosen.name] = new Payload(*LinkedBytes(chosen));
    return *parsed[chosen.name];
  } catch (const loader::LoadError& error) {
    throw Error(Error::Kind::kSetup, "The embedded interpreter '" + std::string(chosen.name) +
                                         "' is damaged: " + error.what() + ". Build it again.");
  }
}

}  // namespace torch_deploy::internal
