"""The whole version of @pytorch//:libtorch, of which LibtorchInfo has only the numbers."""

load("//rules/private/pypi:wheel_library.bzl", "WheelInfo")

TorchVersionInfo = provider("Which torch a build has.", fields = {"version": "str: such as 2.13.0a0+cpu."})

def _torch_version_aspect_impl(_target, ctx):
    return [TorchVersionInfo(version = ctx.rule.attr.wheel[WheelInfo].version)]

torch_version_aspect = aspect(implementation = _torch_version_aspect_impl)
