"""How the C++ toolchain compiles, for actions of our own."""

load("@rules_cc//cc:defs.bzl", "cc_common")

def compile_command(toolchain, features, action, flags):
    """Returns a struct of the `compiler`, its `flags`, which end with the given ones, and its `env`."""
    variables = cc_common.create_compile_variables(
        feature_configuration = features,
        cc_toolchain = toolchain,
        user_compile_flags = flags,
        use_pic = True,
    )
    query = {"action_name": action, "feature_configuration": features}
    return struct(
        compiler = cc_common.get_tool_for_action(**query),
        flags = list(cc_common.get_memory_inefficient_command_line(variables = variables, **query)),
        env = cc_common.get_environment_variables(variables = variables, **query),
    )

# These need outputs or inputs that only Bazel's own C++ actions have.
UNSUPPORTED_FEATURES = ["coverage", "header_modules", "layering_check", "module_maps", "per_object_debug_info", "thin_lto"]

def compile_features(ctx, toolchain):
    return cc_common.configure_features(
        ctx = ctx,
        cc_toolchain = toolchain,
        requested_features = ctx.features,
        unsupported_features = ctx.disabled_features + UNSUPPORTED_FEATURES,
    )
