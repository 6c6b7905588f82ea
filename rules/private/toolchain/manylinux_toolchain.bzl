"""A C++ toolchain whose code runs on any Linux with glibc 2.28.

Such a system may have the libstdc++ of GCC 7, which cannot compile torch's headers. So a newer GCC
compiles, the linker takes what it can from the old shared library, and the rest from the new archive.
"""

load("@bazel_tools//tools/cpp:cc_toolchain_config_lib.bzl", "feature", "flag_group", "flag_set", "tool_path")
load("@rules_cc//cc:defs.bzl", "cc_common", "cc_toolchain")
load("//rules/private/common:processors.bzl", "PROCESSORS")

_TRIPLE = "{}-conda-linux-gnu"
_TOOLS = ["ar", "cpp", "gcc", "gcov", "ld", "nm", "objcopy", "objdump", "strip"]
_OLD_LIBSTDCXX = "old/lib/libstdc++.so.6"
_COMPILES = ["assemble", "c-compile", "c++-compile", "c++-header-parsing", "linkstamp-compile", "preprocess-assemble"]
_LINKS = ["c++-link-dynamic-library", "c++-link-executable", "c++-link-nodeps-dynamic-library"]

def manylinux_toolchain_id(processor):
    """It is also the tag of its wheels."""
    return "manylinux_2_28_" + processor

def _flags(name, enabled = True, **by_kind):
    actions = {"compile": _COMPILES, "link": _LINKS}
    sets = [flag_set(actions = actions[kind], flag_groups = [flag_group(flags = flags)]) for kind, flags in by_kind.items()]
    return feature(name = name, enabled = enabled, flag_sets = sets)

def _manylinux_config_impl(ctx):
    root = ctx.label.workspace_root
    triple = _TRIPLE.format(ctx.attr.processor)

    # Paths stay relative, so that outputs and lists of headers are the same on every machine.
    relative = ["-no-canonical-prefixes", "-fno-canonical-system-headers"]
    cxx_runtime = ["-Wl,--push-state,--as-needed", root + "/" + _OLD_LIBSTDCXX, "-l:libstdc++.a", "-lm", "-Wl,--pop-state"]
    return cc_common.create_cc_toolchain_config_info(
        ctx = ctx,
        builtin_sysroot = "{}/gcc/{}/sysroot".format(root, triple),
        compiler = "gcc",
        cxx_builtin_include_directories = [root + "/gcc"],
        features = [
            feature(name = "supports_pic", enabled = True),
            _flags("default_compile_flags", compile = relative + ["-fstack-protector", "-fno-omit-frame-pointer", "-Wall"]),
            _flags("dbg", enabled = False, compile = ["-g"]),
            _flags("opt", enabled = False, compile = ["-O2", "-DNDEBUG", "-ffunction-sections", "-fdata-sections"], link = ["-Wl,--gc-sections"]),
            _flags("cxx_runtime", link = relative + ["-Wl,-z,relro,-z,now", "-Wl,--exclude-libs,libstdc++.a"] + cxx_runtime),
        ],
        target_cpu = PROCESSORS[ctx.attr.processor].cc_cpu,
        target_libc = "glibc_2.28",
        target_system_name = triple,
        tool_paths = [tool_path(name = name, path = "gcc/bin/{}-{}".format(triple, name)) for name in _TOOLS],
        toolchain_identifier = manylinux_toolchain_id(ctx.attr.processor),
    )

_manylinux_config = rule(implementation = _manylinux_config_impl, attrs = {"processor": attr.string()})

def manylinux_targets(name, processor):
    """Declares the cc_toolchain, and `system`: the libraries of the oldest Linux that its code runs on.

    Args:
      name: the toolchain's.
      processor: the one that it compiles for.
    """
    triple = _TRIPLE.format(processor)
    sysroot = "gcc/{}/sysroot/".format(triple)
    system = native.glob([sysroot + "lib64/*.so*", "gcc/lib/libgcc_s.so.1"], allow_empty = True) + [_OLD_LIBSTDCXX]
    native.filegroup(name = "system", srcs = system, visibility = ["//visibility:public"])
    parts = ["bin/*", "lib/*.so*", "lib/gcc/**", "libexec/**", triple + "/bin/*", triple + "/lib/**"]
    in_sysroot = ["lib/*", "lib64/*", "usr/include/**", "usr/lib/*", "usr/lib64/*"]
    native.filegroup(
        name = "files",
        srcs = native.glob(["gcc/" + part for part in parts] + [sysroot + part for part in in_sysroot], exclude = ["**/libgfortran*"], allow_empty = True) + [_OLD_LIBSTDCXX],
    )
    _manylinux_config(name = "config", processor = processor)
    cc_toolchain(
        name = name,
        toolchain_config = ":config",
        visibility = ["//visibility:public"],
        **{kind + "_files": ":files" for kind in ("all", "ar", "as", "compiler", "dwp", "linker", "objcopy", "strip")}
    )
