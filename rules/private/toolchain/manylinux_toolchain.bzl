"""A C++ toolchain whose code runs on any Linux with glibc 2.28.

Such a system may have the libstdc++ of GCC 7, which cannot compile torch's headers. So a newer GCC
compiles, the linker takes what it can from the old shared library, and the rest from the new archive.
"""

load("@bazel_tools//tools/cpp:cc_toolchain_config_lib.bzl", "feature", "flag_group", "flag_set", "tool_path")
load("@rules_cc//cc:defs.bzl", "cc_common", "cc_toolchain")

# Also the tag of its wheels.
MANYLINUX_TOOLCHAIN_ID = "manylinux_2_28_x86_64"

_TRIPLE = "x86_64-conda-linux-gnu"
_TOOLS = ["ar", "cpp", "gcc", "gcov", "ld", "nm", "objcopy", "objdump", "strip"]
_OLD_LIBSTDCXX = "old/lib/libstdc++.so.6"
_COMPILES = ["assemble", "c-compile", "c++-compile", "c++-header-parsing", "linkstamp-compile", "preprocess-assemble"]
_LINKS = ["c++-link-dynamic-library", "c++-link-executable", "c++-link-nodeps-dynamic-library"]

def _flags(name, enabled = True, **by_kind):
    actions = {"compile": _COMPILES, "link": _LINKS}
    sets = [flag_set(actions = actions[kind], flag_groups = [flag_group(flags = flags)]) for kind, flags in by_kind.items()]
    return feature(name = name, enabled = enabled, flag_sets = sets)

def _manylinux_config_impl(ctx):
    root = ctx.label.workspace_root

    # Paths stay relative, so that outputs and lists of headers are the same on every machine.
    relative = ["-no-canonical-prefixes", "-fno-canonical-system-headers"]
    cxx_runtime = ["-Wl,--push-state,--as-needed", root + "/" + _OLD_LIBSTDCXX, "-l:libstdc++.a", "-lm", "-Wl,--pop-state"]
    return cc_common.create_cc_toolchain_config_info(
        ctx = ctx,
        builtin_sysroot = "{}/gcc/{}/sysroot".format(root, _TRIPLE),
        compiler = "gcc",
        cxx_builtin_include_directories = [root + "/gcc"],
        features = [
            feature(name = "supports_pic", enabled = True),
            _flags("default_compile_flags", compile = relative + ["-fstack-protector", "-fno-omit-frame-pointer", "-Wall"]),
            _flags("dbg", enabled = False, compile = ["-g"]),
            _flags("opt", enabled = False, compile = ["-O2", "-DNDEBUG", "-ffunction-sections", "-fdata-sections"], link = ["-Wl,--gc-sections"]),
            _flags("cxx_runtime", link = relative + ["-Wl,-z,relro,-z,now", "-Wl,--exclude-libs,libstdc++.a"] + cxx_runtime),
        ],
        target_cpu = "k8",
        target_libc = "glibc_2.28",
        target_system_name = _TRIPLE,
        tool_paths = [tool_path(name = name, path = "gcc/bin/{}-{}".format(_TRIPLE, name)) for name in _TOOLS],
        toolchain_identifier = MANYLINUX_TOOLCHAIN_ID,
    )

_manylinux_config = rule(implementation = _manylinux_config_impl)

def manylinux_targets(name):
    """Declares the cc_toolchain, and `system`: the libraries of the oldest Linux that its code runs on.

    Args:
      name: the toolchain's.
    """
    sysroot = "gcc/{}/sysroot/".format(_TRIPLE)
    system = native.glob([sysroot + "lib64/*.so*", "gcc/lib/libgcc_s.so.1"]) + [_OLD_LIBSTDCXX]
    native.filegroup(name = "system", srcs = system, visibility = ["//visibility:public"])
    parts = ["bin/*", "lib/*.so*", "lib/gcc/**", "libexec/**", _TRIPLE + "/bin/*", _TRIPLE + "/lib/**"]
    in_sysroot = ["lib/*", "lib64/*", "usr/include/**", "usr/lib/*", "usr/lib64/*"]
    native.filegroup(
        name = "files",
        srcs = native.glob(["gcc/" + part for part in parts] + [sysroot + part for part in in_sysroot], exclude = ["**/libgfortran*"]) + [_OLD_LIBSTDCXX],
    )
    _manylinux_config(name = "config")
    cc_toolchain(
        name = name,
        toolchain_config = ":config",
        visibility = ["//visibility:public"],
        **{kind + "_files": ":files" for kind in ("all", "ar", "as", "compiler", "dwp", "linker", "objcopy", "strip")}
    )
