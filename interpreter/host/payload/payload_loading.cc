#include "interpreter/host/payload/payload_loading.h"

#include <dlfcn.h>

#include <filesystem>

#include "interpreter/loader/elf/load_error.h"
#include "interpreter/loader/linking/namespace.h"
#include "torch_deploy/error.h"

namespace torch_deploy::internal {
namespace {

namespace fs = std::filesystem;

std::optional<std::string> FindInWheels(const Layout& layout, const std::string& name) {
  std::error_code ignored;
  for (const fs::path site : layout.sites) {
    std::vector<fs::path> packages = {site / "torch"};
    for (const auto& entry : fs::directory_iterator(site / "nvidia", ignored)) {
      packages.push_back(entry.path());
    }
    for (const fs::path& package : packages) {
      if (fs::exists(package / "lib" / name, ignored)) return package / "lib" / name;
    }
  }
  return std::nullopt;
}

// The paths or names of the libraries that the payload was linked with. Its RPATH means nothing
// here. Those of wheels come first, as the others may need them.
std::vector<std::string> NeededLibraries(const Layout& layout, const Manifest& linking) {
  std::vector<std::string> from_wheels, others;
  for (const std::string& name : linking.All("needed")) {
    if (layout.payload->File("builtins/" + name)) {
      others.push_back(layout.prefix + "/builtins/" + name);
    } else if (const auto path = FindInWheels(layout, name)) {
      from_wheels.push_back(*path);
    } else {
      others.push_back(name);
    }
  }
  from_wheels.insert(from_wheels.end(), others.begin(), others.end());
  return from_wheels;
}

std::string PayloadPath(const Layout& layout) {
  return layout.prefix + "/lib/libtorch_deploy_payload.so";
}

}  // namespace

loader::Namespace& NewNamespace(const Layout& layout, void (*after_load)()) {
  const Payload& payload = *layout.payload;
  loader::NamespaceOptions options{
      {}, layout.shared_libraries, after_load, loader::ProcessState::OfThisThread()};
  options.files[PayloadPath(layout)] = payload.library();
  for (const TdFile& file : payload.files()) {
    if (View(file.name).find(".so") == std::string_view::npos) continue;
    options.files[layout.prefix + "/" + std::string(View(file.name))] = View(file.contents);
  }
  return *new loader::Namespace(std::move(options));
}

const TdGuest* LoadPayload(const Layout& layout, loader::Namespace& libraries) try {
  const Payload& payload = *layout.payload;
  libraries.Open(layout.prefix + "/" + payload.manifest().First("libpython"),
                 RTLD_NOW | RTLD_GLOBAL);

  // An open payload names no library, so it sees only global ones, and extensions see it likewise.
  const Manifest linking(payload.File("linking").value_or(""));
  const int scope = linking.First("open").empty() ? RTLD_LOCAL : RTLD_GLOBAL;
  for (const std::string& library : NeededLibraries(layout, linking)) {
    libraries.Open(library, RTLD_LAZY | scope);
  }
  void* handle = libraries.Open(PayloadPath(layout), RTLD_NOW | scope);
  libraries.SupplyGlobals(handle);  // for torch_deploy_find_symbol
  return static_cast<TdGuest*>(dlsym(handle, TD_GUEST_SYMBOL));
} catch (const loader::LoadError& error) {
  throw Error(Error::Kind::kSetup, std::string("Cannot load the interpreter: ") + error.what());
}

}  // namespace torch_deploy::internal
