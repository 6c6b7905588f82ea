"""Finds ld, objcopy, ar and nm of the C++ toolchain, which need not have `tool_paths`."""

load("@rules_cc//cc:defs.bzl", "cc_common")
load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain")

_ACTIONS = {"ar": "c++-link-static-library", "objcopy": "objcopy_embed_data"}

def binutil(ctx, name):
    """Returns a program for an action that has the toolchain's files. The rule needs the cpp fragment.

    Args:
      ctx: the rule's context.
      name: "ar", "ld", "nm" or "objcopy".

    Returns:
      The toolchain's own, or else the name alone, for the one on PATH.
    """
    toolchain = find_cc_toolchain(ctx)
    declared = getattr(toolchain, name + "_executable")
    if declared.startswith("/"):
        return declared

    # Without `tool_paths`, Bazel makes up a path at which there is nothing.
    files = toolchain.all_files.to_list()
    if [file for file in files if (declared + "/").startswith(file.path + "/")]:
        return declared
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain)
    if name in _ACTIONS and cc_common.action_is_enabled(feature_configuration = features, action_name = _ACTIONS[name]):
        return cc_common.get_tool_for_action(feature_configuration = features, action_name = _ACTIONS[name])

    # Such as ld.lld, llvm-nm or x86_64-linux-gnu-ld.bfd.
    found = [file.path for file in files if file.basename.rpartition("-")[2] in (name, name + ".bfd", name + ".lld")]
    return found[0] if found else name
