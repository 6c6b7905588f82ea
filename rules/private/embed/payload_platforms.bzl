"""Builds a payload for a platform, and picks the one that fits the target platform."""

load("@rules_pytorch_host//:host.bzl", "HOST_PROCESSOR")

_PLATFORMS = "//command_line_option:platforms"

def _platform_transition_impl(settings, attr):
    return {_PLATFORMS: [attr.platform] if attr.platform else settings[_PLATFORMS]}

# Follows the rule's `platform` attribute, unless that is unset.
platform_transition = transition(implementation = _platform_transition_impl, inputs = [_PLATFORMS], outputs = [_PLATFORMS])

def _is_plain(platform):
    """Whether it asks for no more than Linux on this machine's processor."""

    # Its printed form is all that Starlark can read of a PlatformInfo without an experimental flag.
    constraints = str(platform[platform_common.PlatformInfo]).partition("constraints=")[2]
    return "//" not in constraints.replace("platforms//os:linux", "").replace("platforms//cpu:" + HOST_PROCESSOR, "")

def _payload_for_target_platform_impl(ctx):
    wanted = ctx.fragments.platform.platform
    listed = zip(ctx.attr.platforms, ctx.attr.labels, ctx.attr.payloads)
    fitting = [payload for platform, label, payload in listed if wanted in (platform.label, Label(label))]
    if wanted == ctx.fragments.platform.host_platform:
        fitting += [payload for platform, _, payload in listed if _is_plain(platform)]
    if not fitting:
        fail(("{} has no payload for the target platform {}. It has one for: {}. " +
              "Add the target platform to its `platforms`, or choose one of those with --platforms.").format(
            ctx.attr.interpreter,
            wanted,
            ", ".join(ctx.attr.labels),
        ))
    chosen = fitting[0][DefaultInfo]
    return [DefaultInfo(files = chosen.files, runfiles = chosen.default_runfiles)]

payload_for_target_platform = rule(
    implementation = _payload_for_target_platform_impl,
    doc = "The payload of the target platform. For the host platform, that of a plain one will do.",
    attrs = {
        "interpreter": attr.string(),
        "labels": attr.string_list(doc = "`platforms` as they were written, aliases not followed."),
        "payloads": attr.label_list(doc = "One for each of `platforms`."),
        "platforms": attr.label_list(providers = [platform_common.PlatformInfo]),
    },
    fragments = ["platform"],
)
