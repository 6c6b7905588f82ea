"""torch_wheel_matrix: one wheel, for several stacks, accelerators and platforms."""

load("//rules/private/common:flavour.bzl", "FLAVOUR_FLAGS", "with_accelerator")
load("//rules/private/common:stacks.bzl", "SHARED_STACK_FLAG", "STACK_FLAG")
load("//rules/private/common:supported.bzl", "only_where_supported")
load(":wheel.bzl", "TorchWheelInfo")

_PLATFORMS = "//command_line_option:platforms"

def _each_combination_impl(settings, attr):
    return {
        "{}, {}, {}".format(stack, accelerator, platforms): with_accelerator(settings, accelerator) | {
            SHARED_STACK_FLAG: attr.stacks[0],
            STACK_FLAG: stack,
            _PLATFORMS: platforms,
        }
        for stack in attr.stacks
        for accelerator in attr.accelerators
        for platforms in [[each] for each in attr.platforms] or [settings[_PLATFORMS]]
    }

_each_combination = transition(
    implementation = _each_combination_impl,
    inputs = FLAVOUR_FLAGS + [_PLATFORMS],
    outputs = FLAVOUR_FLAGS + [SHARED_STACK_FLAG, STACK_FLAG, _PLATFORMS],
)

def _torch_wheel_matrix_impl(ctx):
    wheels = {}
    for wheel in [ctx.split_attr.wheel[key][TorchWheelInfo] for key in sorted(ctx.split_attr.wheel)]:
        first = wheels.setdefault(wheel.file.basename, wheel)
        if first.built_for != wheel.built_for:
            fail("The wheels for {} and {} would both be {}. Put {{torch}}, {{flavour}} and {{cuda}} in the wheel's `distribution` or local `version`.".format(
                first.built_for,
                wheel.built_for,
                wheel.file.basename,
            ))
    files = []
    for name, wheel in wheels.items():
        files.append(ctx.actions.declare_file("{}.dist/{}".format(ctx.label.name, name)))
        ctx.actions.symlink(output = files[-1], target_file = wheel.file)
    return [DefaultInfo(files = depset(files))]

_torch_wheel_matrix = rule(
    implementation = _torch_wheel_matrix_impl,
    attrs = {
        "accelerators": attr.string_list(allow_empty = False),
        "platforms": attr.label_list(providers = [platform_common.PlatformInfo]),
        "stacks": attr.string_list(allow_empty = False),
        "wheel": attr.label(cfg = _each_combination, providers = [TorchWheelInfo]),
    },
)

def torch_wheel_matrix(name, wheel, stacks = ["default"], accelerators = None, platforms = [], **kwargs):
    """Builds a `torch_wheel` for each combination of a stack, an accelerator and a platform, into `NAME.dist`.

    Args:
      name: the target's name.
      wheel: a `torch_wheel` with no `accelerator` of its own.
      stacks: the names of the stacks. "default" is the workspace's own Python and torch.
      accelerators: such as "cpu" and "cuda". Each stack needs a lock for each. By default that of each of
        `platforms`, or else "cpu".
      platforms: such as `@rules_pytorch//rules/platforms:linux_aarch64`. By default the build's own.
      **kwargs: common attributes.
    """
    if accelerators == None:
        accelerators = ["auto" if platforms else "cpu"]
    _torch_wheel_matrix(name = name, accelerators = accelerators, platforms = platforms, stacks = stacks, wheel = wheel, **only_where_supported(kwargs))
