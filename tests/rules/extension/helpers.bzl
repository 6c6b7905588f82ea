"""Rules that let a test look at a target in another configuration, or repeat its commands."""

load("//rules:providers.bzl", "TorchExtensionInfo")

# buildifier: disable=bzl-visibility
load("//rules/private/cc:compile_commands.bzl", "describe_step")

# buildifier: disable=bzl-visibility
load("//rules/private/cc:providers.bzl", "BuildStepsInfo")

# buildifier: disable=bzl-visibility
load("//rules/private/common:py_info.bzl", "merged_py_infos")

_FLAGS = ["//rules/config:" + name for name in ("accelerator", "cpu_isa", "cuda_archs", "ops", "rocm_archs", "variants")]
_ALLOW_FAILURES = "//command_line_option:allow_analysis_failures"
_PER_FILE = "//command_line_option:per_file_copt"
_PLATFORMS = "//command_line_option:platforms"
_TOOLCHAINS = "//command_line_option:extra_toolchains"
_MODE = "//command_line_option:compilation_mode"
_SETTINGS = _FLAGS + [_MODE, _PLATFORMS, _TOOLCHAINS]

def _with_flags_impl(settings, attr):
    flags = {flag: attr.flags.get(flag.partition(":")[2], settings[flag]) for flag in _FLAGS}
    return flags | {
        _ALLOW_FAILURES: getattr(attr, "may_fail", False),
        _MODE: attr.flags.get("compilation_mode", settings[_MODE]),
        _PER_FILE: attr.per_file_copt,
        _PLATFORMS: [attr.platform] if attr.platform else settings[_PLATFORMS],
        _TOOLCHAINS: attr.extra_toolchains or settings[_TOOLCHAINS],
    }

_with_flags = transition(implementation = _with_flags_impl, inputs = _SETTINGS, outputs = _SETTINGS + [_ALLOW_FAILURES, _PER_FILE])

_ATTRIBUTES = {
    "extra_toolchains": attr.string_list(),
    "flags": attr.string_dict(doc = "Values for the flags of //rules/config, and for compilation_mode."),
    "per_file_copt": attr.string_list(),
    "platform": attr.label(),
    "target": attr.label(cfg = _with_flags),
}

def _configured_impl(ctx):
    target = ctx.attr.target[0]
    runfiles = ctx.runfiles(transitive_files = target.files).merge(target[DefaultInfo].default_runfiles)
    python = merged_py_infos([target]) if TorchExtensionInfo in target else []
    return python + [DefaultInfo(files = target.files, runfiles = runfiles)]

configured = rule(implementation = _configured_impl, attrs = _ATTRIBUTES, doc = "A target, built with other flags.")

def _details(step, written):
    host_flags = [line[1:-1] for file in step.inputs if file.extension == "host_flags" for line in written.get(file, "").splitlines()]
    needs = [file.short_path for file in step.all_inputs.to_list() if not file.short_path.startswith("../")]
    return describe_step(step) | {"host_flags": host_flags, "mnemonic": step.mnemonic, "needs": needs, "resources": step.resources}

def _analysed_impl(ctx):
    target = ctx.attr.target[0]
    if AnalysisFailureInfo in target:
        result = {"error": "\n".join([cause.message for cause in target[AnalysisFailureInfo].causes.to_list()])}
    else:
        extension = target[TorchExtensionInfo] if TorchExtensionInfo in target else None
        written = {action.outputs.to_list()[0]: action.content for action in target.actions if action.mnemonic == "FileWrite"}
        result = {
            "modules": {name: file.short_path for name, file in extension.modules.items()} if extension else {},
            "problem": extension.problem if extension else "",
            "steps": [_details(step, written) for step in target[BuildStepsInfo].steps.to_list()],
        }
    output = ctx.actions.declare_file(ctx.label.name + ".json")
    ctx.actions.write(output, json.encode(result))
    return [DefaultInfo(files = depset([output]))]

analysed = rule(
    implementation = _analysed_impl,
    attrs = _ATTRIBUTES | {"may_fail": attr.bool(default = True)},
    doc = "NAME.json: a target's modules and commands, or its error. Compiles nothing.",
)

def _replayable_impl(ctx):
    steps = ctx.attr.target[BuildStepsInfo].steps.to_list()
    description = ctx.actions.declare_file(ctx.label.name + ".json")
    ctx.actions.write(description, json.encode([describe_step(step) for step in steps]))
    files = depset([file for step in steps for file in step.outputs], transitive = [step.all_inputs for step in steps])
    links = {ctx.label.name + "/" + file.path: file for file in files.to_list() if "/torch/include/" not in file.path}
    return [DefaultInfo(runfiles = ctx.runfiles([description], root_symlinks = links))]

replayable = rule(
    implementation = _replayable_impl,
    attrs = {"target": attr.label(providers = [BuildStepsInfo])},
    doc = "NAME.json, and an execution root NAME in the runfiles, without torch's headers.",
)

def _link_steps_impl(ctx):
    steps = [step for target in ctx.attr.targets for step in target[BuildStepsInfo].steps.to_list() if step.mnemonic == "TorchLink"]
    description = ctx.actions.declare_file(ctx.label.name + ".json")
    ctx.actions.write(description, json.encode([describe_step(step) for step in steps]))
    links = {ctx.label.name + "/" + file.path: file for file in depset(transitive = [step.all_inputs for step in steps]).to_list()}
    return [DefaultInfo(runfiles = ctx.runfiles([description], root_symlinks = links))]

link_steps = rule(
    implementation = _link_steps_impl,
    attrs = {"targets": attr.label_list(providers = [BuildStepsInfo])},
    doc = "As `replayable`, for the links alone. Bazel does not run them, so they may fail.",
)
