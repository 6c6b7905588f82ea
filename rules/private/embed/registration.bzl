"""Generated C++ that tells the runtime what is linked in; see interpreter/host/payload/registry.h."""

load("@rules_cc//cc:defs.bzl", "cc_library")

_TEMPLATE = """\
#include "interpreter/host/payload/registry.h"

{declarations}

// Before the static constructors, which may open a pool.
__attribute__((constructor(101))) static void Register() {{
  auto& registry = torch_deploy::internal::Registry::Get();
  {statement}
}}
"""

_COMMON_ATTRIBUTES = ["compatible_with", "restricted_to", "tags", "target_compatible_with", "testonly"]

def write_registration(ctx, statement, declarations = ""):
    source = ctx.actions.declare_file(ctx.label.name + ".cc")
    ctx.actions.write(source, _TEMPLATE.format(declarations = declarations, statement = statement))
    return source

def registration_library(name, source, deps = [], **kwargs):
    cc_library(
        name = name,
        srcs = [source],
        deps = deps + [Label("//interpreter/host:registry"), Label("//rules/private/toolchain:supported_compiler")],
        copts = ["-std=c++17"],
        alwayslink = True,
        linkstatic = True,
        **kwargs
    )

def helper_attributes(kwargs):
    """Returns those of a macro's attributes that the targets it declares on the side need too."""
    return {name: kwargs[name] for name in _COMMON_ATTRIBUTES if name in kwargs}
