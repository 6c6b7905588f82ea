"""The compiler settings of one target: what the toolchain, torch and the attributes ask for."""

load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain")
load("@rules_pytorch_host//:host.bzl", "HOST_ISA", "HOST_PROCESSOR")
load("//rules/private/common:flags.bzl", "FlagInfo", "fail_choice")
load("//rules/private/common:target_processor.bzl", "target_processor")
load("//rules/private/toolchain:cc_command.bzl", "compile_command", "compile_features")
load("//rules/private/toolchain:cpu_isa.bzl", "check_isa", "check_simd_defines", "isa_flags")
load(":libtorch.bzl", "LibtorchInfo")
load(":words.bzl", "check_defines", "split_flags")

_FIRST_TORCH_WITH_CXX20 = [2, 12]
_AFTER_CXX20 = ("++23", "++2b", "++26", "++2c")

def _minor_version(attribute, value, major, oldest, newest):
    choices = ["{}.{}".format(major, minor) for minor in range(oldest, newest + 1)]
    if value not in choices:
        fail_choice(attribute, value, choices)
    return int(value.partition(".")[2])

def packed_torch_version(major, minor, patch = 0):
    """Returns a version as a C literal, in the layout of TORCH_ABI_VERSION."""
    return "0x%xULL" % (major << 56 | minor << 48 | patch << 40)

def _abi_defines(ctx, torch):
    defines = []
    if torch and ctx.attr.py_limited_api:
        newest = int(torch.python.version.partition(".")[2])
        minor = _minor_version("py_limited_api", ctx.attr.py_limited_api, 3, 9, newest)
        defines.append("Py_LIMITED_API=0x%x" % (3 << 24 | minor << 16))
    if torch and ctx.attr.torch_stable_abi:
        minor = _minor_version("torch_stable_abi", ctx.attr.torch_stable_abi, 2, 9, torch.version[1])
        defines.append("TORCH_TARGET_VERSION=" + packed_torch_version(2, minor))
    elif torch:
        defines.append("TORCH_API_INCLUDE_EXTENSION_H")
    return defines

def _standard(ctx, torch):
    asked = [flag for flag in ctx.fragments.cpp.cxxopts if flag.startswith("-std=")]
    if asked and asked[-1].endswith(_AFTER_CXX20):
        return asked[-1]
    return "-std=c++20" if torch and torch.version >= _FIRST_TORCH_WITH_CXX20 else "-std=c++17"

def keeping_asserts(ctx, flags):
    """For nvcc and hipcc, to which setup.py passes no -DNDEBUG. The user's own --copt still counts."""
    asked = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts
    return [flag for flag in flags if flag != "-DNDEBUG" or flag in asked]

def _expanded(ctx):
    """Returns the lists of flags and defines with `$(location)` expanded, and the `inputs` of these."""
    named = [target for name in ("additional_compiler_inputs", "data", "hdrs") for target in getattr(ctx.attr, name, [])]
    named = {target.label: target for target in named}.values()
    lists, changed = {}, []
    for name in ("copts", "cuda_copts", "defines", "hip_copts"):
        written = getattr(ctx.attr, name, [])
        lists[name] = [ctx.expand_location(flag, named) for flag in written]
        changed += [flag for flag in lists[name] if flag not in written]
    check_defines(lists["defines"])
    lists |= {name: split_flags(flags) for name, flags in lists.items() if name != "defines"}
    files = [file for name in ("data", "hdrs", "srcs") for file in getattr(ctx.files, name, [])] if changed else []
    inputs = [file for file in files if any([file.path in flag for flag in changed])]
    return struct(inputs = ctx.files.additional_compiler_inputs + inputs, **lists)

def compiler_settings(ctx, toolkit = None):
    """Reads COMPILE_ATTRIBUTES.

    Args:
      ctx: the rule's context.
      toolkit: from find_device_compiler, for a rule that compiles device code.

    Returns:
      A struct. `c` and `cxx` have the toolchain's compiler, flags and env, and `own` the target's flags.
    """
    toolchain = find_cc_toolchain(ctx)
    features = compile_features(ctx, toolchain)
    own = _expanded(ctx)
    torch = ctx.attr.libtorch[LibtorchInfo] if ctx.attr.libtorch else None
    asked_isa = ctx.attr.cpu_isa or ctx.attr._cpu_isa[FlagInfo].value
    check_isa(asked_isa, target_processor(ctx), HOST_PROCESSOR)
    isa = HOST_ISA if asked_isa == "native" else asked_isa
    check_simd_defines(own.defines + [flag[2:] for flag in own.copts if flag.startswith("-D")], isa)
    if torch and "-stdlib=libc++" in own.copts:
        fail("copts asks for libc++, but torch's wheels use libstdc++, and the two do not mix. Remove -stdlib=libc++.")

    # clang cannot use torch's libgomp, and would bring a second runtime.
    is_clang = "clang" in toolchain.compiler
    openmp = ctx.attr.openmp == "on" or (ctx.attr.openmp == "auto" and not is_clang)

    # What setup.py inherits from Python's own flags.
    optimisation = ["-g"] if ctx.var["COMPILATION_MODE"] == "dbg" else ["-O3", "-DNDEBUG"]
    options = ctx.fragments.cpp
    common = optimisation + ["-fwrapv"] + options.copts
    standard = _standard(ctx, torch)
    return struct(
        abi_defines = _abi_defines(ctx, torch),
        c = compile_command(toolchain, features, "c-compile", common + options.conlyopts),
        cxx = compile_command(toolchain, features, "c++-compile", common + options.cxxopts + [standard]),
        features = features,
        is_clang = is_clang,
        is_native = asked_isa == "native",
        isa = isa,
        isa_flags = isa_flags(isa) + (["-march=native"] if asked_isa == "native" else []),
        openmp_flags = ["-fopenmp"] if openmp else [],
        optimisation = optimisation,
        own = own,
        shared_with_precompiled_header = {
            "cpu_isa": asked_isa,
            "openmp": openmp,
            "py_limited_api": ctx.attr.py_limited_api,
            "torch_stable_abi": ctx.attr.torch_stable_abi,
        },
        standard = standard,
        toolchain = toolchain,
        toolkit = toolkit,
        torch = torch,
        # Before all others, so that torch's pybind11 wins.
        torch_headers = [
            torch.pybind11,
            torch.cpu.compilation_context,
            torch.python_headers,
        ] if torch else [],
    )
