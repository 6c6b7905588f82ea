"""Rules that hand facts about targets to the tests."""

load("@rules_cc//cc:defs.bzl", "CcInfo")
load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")

def _write_json(ctx, value, runfiles = None):
    file = ctx.actions.declare_file(ctx.label.name + ".json")
    ctx.actions.write(file, json.encode(value))
    return [DefaultInfo(files = depset([file]), runfiles = runfiles)]

def _link_arguments_impl(ctx):
    arguments = {"compiler": find_cc_toolchain(ctx).compiler_executable}
    runfiles = ctx.runfiles()
    for dep in ctx.attr.deps:
        words = []
        for linker_input in dep[CcInfo].linking_context.linker_inputs.to_list():
            for library in linker_input.libraries:
                archive = library.pic_static_library or library.static_library
                runfiles = runfiles.merge(ctx.runfiles([archive]))
                words += ["-Wl,--whole-archive", archive.short_path, "-Wl,--no-whole-archive"] if library.alwayslink else [archive.short_path]
            words += linker_input.user_link_flags
        arguments[dep.label.name] = words
        runfiles = runfiles.merge(dep[DefaultInfo].default_runfiles)
    return _write_json(ctx, arguments, runfiles)

link_arguments = rule(
    implementation = _link_arguments_impl,
    doc = "NAME.json: the compiler, and what each library adds to a link, by the library's name.",
    attrs = {"deps": attr.label_list(providers = [CcInfo])},
    toolchains = use_cc_toolchain(),
)

_ALLOW = "//command_line_option:allow_analysis_failures"

def _allow_failures_impl(_settings, _attr):
    return {_ALLOW: True}

def _analysis_failures_impl(ctx):
    return _write_json(ctx, {
        target.label.name: [cause.message for cause in target[AnalysisFailureInfo].causes.to_list()]
        for target in ctx.attr.targets
        if AnalysisFailureInfo in target
    })

analysis_failures = rule(
    implementation = _analysis_failures_impl,
    doc = "NAME.json: why each target fails, by its name.",
    attrs = {
        "targets": attr.label_list(cfg = transition(implementation = _allow_failures_impl, inputs = [], outputs = [_ALLOW])),
    },
)

def _text_impl(ctx):
    return _write_json(ctx, json.decode(ctx.attr.text))

_text = rule(implementation = _text_impl, attrs = {"text": attr.string()})

def declared_targets(name, prefix, **kwargs):
    """NAME.json: the common attributes of the targets declared so far whose names have `prefix`."""
    found = {
        target: {key: attributes.get(key) for key in ("tags", "testonly", "visibility")}
        for target, attributes in native.existing_rules().items()
        if target.startswith(prefix)
    }
    _text(name = name, text = json.encode(found), **kwargs)
