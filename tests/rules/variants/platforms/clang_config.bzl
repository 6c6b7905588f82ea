"""The machine's clang, as a toolchain that has no `tool_paths`, like a rules-based one."""

load("@bazel_tools//tools/cpp:cc_toolchain_config_lib.bzl", "action_config", "feature", "flag_group", "flag_set", "tool")
load("@rules_cc//cc:defs.bzl", "cc_common")

_COMPILES = ["c-compile", "c++-compile"]
_LINKS = ["c++-link-dynamic-library", "c++-link-executable", "c++-link-nodeps-dynamic-library"]
_COMPILE_FEATURES = ["compiler_input_flags", "compiler_output_flags", "user_compile_flags"]
_LINK_FEATURES = ["shared_flag", "output_execpath_flags", "runtime_library_search_directories", "library_search_directories", "libraries_to_link", "user_link_flags"]

def _actions(names, program, features):
    return [action_config(action_name = name, enabled = True, implies = features, tools = [tool(path = program)]) for name in names]

def _clang_config_impl(ctx):
    runtime = flag_set(actions = _LINKS, flag_groups = [flag_group(flags = ["-lstdc++"])])
    return cc_common.create_cc_toolchain_config_info(
        ctx = ctx,
        action_configs = (
            _actions(_COMPILES, "/usr/bin/clang", _COMPILE_FEATURES) +
            _actions(_LINKS, "/usr/bin/clang", _LINK_FEATURES) +
            _actions(["c++-link-static-library"], "/usr/bin/ar", ["archiver_flags"])
        ),
        compiler = "clang",
        cxx_builtin_include_directories = ["/usr"],
        features = [
            feature(name = "gcc_quoting_for_param_files", enabled = True),
            feature(name = "runtime", enabled = True, flag_sets = [runtime]),
            feature(name = "supports_pic", enabled = True),
        ],
        target_cpu = "k8",
        target_libc = "local",
        target_system_name = "local",
        toolchain_identifier = "clang",
    )

clang_config = rule(implementation = _clang_config_impl)
