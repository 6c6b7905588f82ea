"""The options that give a downstream workspace its rulesets, with no download.

E2E_RULESETS may name a folder of real releases, each in a folder with its module's name. They
take the place of the stand-ins.
"""

import os
import shutil
from pathlib import Path

from tests.e2e.second_bazel import CHECKOUT, Bazel, major_version

REAL = {
    module.parent.name: module.parent
    for folder in filter(None, [os.environ.get("E2E_RULESETS")])
    for module in Path(folder).glob("*/MODULE.bazel")
}
# rules_python's own downloads, such as pip's wheel, lie there too.
REAL_OPTIONS = [f"--distdir={os.environ['E2E_RULESETS']}"] if REAL else []
STAND_INS = {p.parent.name: p.parent for p in CHECKOUT.glob("third_party/offline/*/WORKSPACE")}
DEBIAN = {
    "bazel_skylib": Path("/usr/share/bazel/tools/skylib"),
    "rules_cc": Path("/usr/share/bazel/rules/cc"),
}
# Bazel's own module depends on these, and our builds load nothing from them.
UNUSED_MODULES = ["apple_support", "buildozer", "protobuf", "rules_java", "rules_proto", "zlib"]
UNUSED_MODULES += ["abseil-cpp", "rules_apple", "rules_swift", "stardoc"]
HOST_PLATFORM = 'use_repo(use_extension("//host:extension.bzl", "host_platform"), "host_platform")'
# What tells the canonical name of one of our repositories from its name in a WORKSPACE.
EXTENSION_PREFIX = "rules_pytorch~~pytorch~" if major_version() == 7 else "rules_pytorch++pytorch+"
# What the real releases ask a WORKSPACE to call.
REAL_SET_UP = """
load("@bazel_features//:deps.bzl", "bazel_features_deps")
bazel_features_deps()
load("@rules_cc//cc:extensions.bzl", "compatibility_proxy_repo")
compatibility_proxy_repo()
load("@rules_python//python:repositories.bzl", "py_repositories")
py_repositories()
""" * bool(REAL)
# Bazel 8 calls these at the end of every WORKSPACE, and our builds need nothing that they declare.
UNUSED_MACROS = {
    "com_google_protobuf/protobuf_deps.bzl": "protobuf_deps",
    "rules_java/java/repositories.bzl": "rules_java_toolchains",
    "rules_java/java/rules_java_deps.bzl": "rules_java_dependencies",
}
AUTOLOAD = ["--incompatible_autoload_externally=+@rules_python"] * (major_version() == 8)


def write_bzl(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.with_name("BUILD").touch()


def overriding(rulesets):
    return [f"--override_repository={name}={path}" for name, path in rulesets.items()]


def for_workspace(folder):
    """Fills `folder` with the repositories that only Bazel itself wants."""
    unused = {}
    for path, macro in UNUSED_MACROS.items() if major_version() == 8 else ():
        name = path.partition("/")[0]
        unused[name] = folder / name
        write_bzl(folder / path, f"def {macro}():\n    pass\n")
        (folder / name / "WORKSPACE").touch()
    options = ["--noenable_bzlmod", "--enable_workspace", *AUTOLOAD]
    return options + overriding(unused | STAND_INS | REAL)


def for_bzlmod(folder):
    """Fills `folder` with an empty registry, and a module for each stand-in."""
    modules = dict(REAL)
    sources = dict.fromkeys(UNUSED_MODULES) | STAND_INS | {"platforms": Bazel.fetched / "platforms"}
    for name in sources.keys() - modules.keys():
        modules[name] = folder / name
        modules[name].mkdir()
        if sources[name]:
            shutil.copytree(sources[name], modules[name], dirs_exist_ok=True)
        # Bazel refuses to override a module that nothing depends on.
        needs = [f'bazel_dep(name = "{each}")' for each in (sources | REAL) if each != name]
        needs += [HOST_PLATFORM] * (name == "platforms")
        (modules[name] / "MODULE.bazel").write_text("\n".join([f'module(name = "{name}")', *needs]))
    # On Bazel 9, rules_cc loads this.
    write_bzl(folder / "protobuf/bazel/common/proto_info.bzl", "ProtoInfo = provider()\n")
    (folder / "registry").mkdir()
    options = [f"--registry={(folder / 'registry').as_uri()}", "--lockfile_mode=off"]
    options += ["--noenable_workspace", *AUTOLOAD]
    return options + [f"--override_module={name}={path}" for name, path in modules.items()]
