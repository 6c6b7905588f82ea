"""The hipify action alone, which works with any torch."""

# buildifier: disable=bzl-visibility
load("//rules/private/cc:hipify.bzl", "hipify")

# buildifier: disable=bzl-visibility
load("//rules/private/cc:libtorch.bzl", "LibtorchInfo")

# buildifier: disable=bzl-visibility
load("//rules/private/cc:step.bzl", "STEP_ATTRIBUTES")

def _hipified_impl(ctx):
    result = hipify(ctx, ctx.attr._torch[LibtorchInfo], ctx.files.srcs, ctx.label.name)
    return [DefaultInfo(files = depset(result.files.values()))]

hipified = rule(
    implementation = _hipified_impl,
    attrs = STEP_ATTRIBUTES | {
        "srcs": attr.label_list(allow_files = True),
        "_torch": attr.label(default = "@pytorch//:libtorch"),
    },
)
