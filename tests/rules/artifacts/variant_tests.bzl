"""Tests that read what a stock embedded_interpreter builds."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("//rules:defs.bzl", "torch_pytest")

# buildifier: disable=bzl-visibility
load("//rules/private/common:flags.bzl", "only_with")

def variant_tests(name):
    """Links the variant into a binary two libraries away, and reads that and the archive.

    Args:
      name: the variant's suffix.
    """
    archive = "//interpreter:embedded_" + name
    cc_library(name = name + "_inner", deps = [archive], tags = ["manual"])
    cc_library(name = name + "_outer", deps = [name + "_inner"], tags = ["manual"])
    cc_binary(
        name = name + "_binary",
        srcs = ["main.cc"],
        linkopts = ["-Wl,--gc-sections"],
        deps = [name + "_outer"],
        tags = ["manual"],
    )
    torch_pytest(
        name = name + "_test",
        srcs = ["artifacts_test.py"],
        data = [archive, name + "_binary"],
        env = {
            "ARCHIVE": "$(rootpath {})".format(archive),
            "BINARY": "$(rootpath {}_binary)".format(name),
            "SUFFIX": name,
        },
        deps = ["@pytorch//pkg:pyelftools"],
        target_compatible_with = only_with("//rules/config:is_" + name),
    )
