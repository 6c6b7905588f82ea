"""@pytorch_settings: what the workspace asked for. It reads no lock, so loading the rules fetches nothing."""

load(":flags.bzl", "BUILT_IN_ACCELERATORS", "fail_choice")
load(":processors.bzl", "host_processor", "lock_names", "processor_of_lock")

_CC_TOOLCHAINS = ["manylinux_2_28"]

def _settings_repository_impl(repository_ctx):
    attr = repository_ctx.attr
    for name in attr.vendors:
        if name in BUILT_IN_ACCELERATORS or not name.replace("_", "").isalnum():
            fail("accelerators: {} cannot be a name. Use letters, digits and _, and none of {}.".format(
                repr(name),
                ", ".join(BUILT_IN_ACCELERATORS),
            ))
    known = lock_names(BUILT_IN_ACCELERATORS + attr.vendors.keys())
    for name in attr.locked:
        if name not in known:
            fail_choice("accelerator in `locks`", name, known)
    cc_toolchain = repository_ctx.getenv("PYTORCH_CC_TOOLCHAIN") or attr.cc_toolchain
    if cc_toolchain and cc_toolchain not in _CC_TOOLCHAINS:
        fail_choice("cc_toolchain or PYTORCH_CC_TOOLCHAIN", cc_toolchain, _CC_TOOLCHAINS)
    is_environment = attr.is_environment or bool(repository_ctx.getenv("PYTORCH_PYTHON"))
    repository_ctx.file("BUILD.bazel")
    repository_ctx.file("settings.bzl", "CC_TOOLCHAIN = {}\nIS_ENVIRONMENT = {}\nLOCKED = {}\nLOCKED_PROCESSORS = {}\nSTACKS = {}\nVENDOR_TARGETS = {}\nVENDORS = VENDOR_TARGETS.keys()\n".format(
        repr(cc_toolchain),
        is_environment,
        [] if is_environment else attr.locked,
        [host_processor(repository_ctx)] if is_environment else [processor_of_lock(key) for key in attr.locked + attr.locked_in_stacks],
        {} if is_environment else attr.stacks,
        attr.vendors,
    ))

settings_repository = repository_rule(
    implementation = _settings_repository_impl,
    attrs = {
        "cc_toolchain": attr.string(),
        "is_environment": attr.bool(),
        "locked": attr.string_list(doc = "The keys of `locks`."),
        "locked_in_stacks": attr.string_list(),
        "stacks": attr.string_dict(doc = "The Python version of each."),
        "vendors": attr.string_dict(doc = "The labels of the workspace's own accelerators, by name."),
    },
)
