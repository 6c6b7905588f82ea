"""Build flags, and what depends on the accelerator flag."""

FlagInfo = provider("The value of a build flag.", fields = ["value"])

ACCELERATOR_FLAG = str(Label("//rules/config:accelerator"))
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
    attrs = {"values": attr.string_list(doc = "The valid values; empty for any.")},
)

def _accelerator_transition_impl(settings, attr):
    return {ACCELERATOR_FLAG: attr.accelerator or settings[ACCELERATOR_FLAG]}

# Follows the rule's `accelerator` attribute, unless that is empty.
accelerator_transition = transition(
    implementation = _accelerator_transition_impl,
    inputs = [ACCELERATOR_FLAG],
    outputs = [ACCELERATOR_FLAG],
)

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
