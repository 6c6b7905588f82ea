"""Tells a rule which processor it builds for."""

load(":flags.bzl", "FlagInfo")

PROCESSOR_ATTRIBUTE = {"_processor": attr.label(default = "//rules/private/common:processor")}

def target_processor(ctx):
    """Returns a key of PROCESSORS. The rule needs PROCESSOR_ATTRIBUTE."""
    return ctx.attr._processor[FlagInfo].value

def _processor_name_impl(ctx):
    return [FlagInfo(value = ctx.attr.value)]

processor_name = rule(implementation = _processor_name_impl, attrs = {"value": attr.string()})
