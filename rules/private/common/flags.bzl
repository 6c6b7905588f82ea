"""Build flags, and what depends on the accelerator flag."""

FlagInfo = provider("The value of a build flag.", fields = ["value"])

BUILT_IN_ACCELERATORS = ["cpu", "cuda", "rocm"]

def split_list(text):
    """Splits a flag's value at commas, semicolons and spaces."""
    return [word for word in text.replace(",", " ").replace(";", " ").split(" ") if word]

def fail_choice(what, value, choices):
    fail("Unknown {} {}. Choose one of: {}.".format(what, repr(value), ", ".join(choices)))

def _string_flag_impl(ctx):
    value = ctx.build_setting_value
    if ctx.attr.values and value not in ctx.attr.values:
        fail_choice(ctx.label.name, value, ctx.attr.values)
    return [FlagInfo(value = value)]

string_flag = rule(
    implementation = _string_flag_impl,
    build_setting = config.string(flag = True),
    attrs = {
        "scope": attr.string(default = "universal", doc = "Tells Bazel 9 that tools keep the value too, as they must the stack."),
        "values": attr.string_list(doc = "The valid values; empty for any."),
    },
)

def _accelerator_flag_impl(ctx):
    value = ctx.attr.of_platform if ctx.build_setting_value == "auto" else ctx.build_setting_value
    if value not in ctx.attr.values:
        fail_choice(ctx.label.name, value, ctx.attr.values + ["auto"])

    # With this provider, a config_setting compares with what "auto" came to.
    return [FlagInfo(value = value), config_common.FeatureFlagInfo(value = value)]

accelerator_flag = rule(
    implementation = _accelerator_flag_impl,
    build_setting = config.string(flag = True),
    attrs = {"of_platform": attr.string(doc = 'What "auto" means.'), "values": attr.string_list()},
)

PLATFORM_ACCELERATOR = select({Label("//rules/platforms:has_" + name): name for name in BUILT_IN_ACCELERATORS} | {"//conditions:default": "cpu"})

_INCOMPATIBLE = [Label("@platforms//:incompatible")]

def only_with(condition):
    """Returns a `target_compatible_with` that skips a target unless a config_setting holds."""
    return select({condition: [], "//conditions:default": _INCOMPATIBLE})

def needs_gpu():
    """Returns a `target_compatible_with` that needs a GPU accelerator, and a machine with one."""
    return only_with(Label("//rules/config:has_gpu")) + select({
        Label("//rules/config:is_cpu"): _INCOMPATIBLE,
        "//conditions:default": [],
    })
