"""A program with all its libraries built under sanitizers, as --copt and --linkopt would."""

_OPTION = "//command_line_option:"

def _instrument_impl(settings, attr):
    flags = ["-fsanitize=" + attr.sanitizers, "-fno-sanitize-recover=all"]
    result = dict(settings)
    result[_OPTION + "copt"] = settings[_OPTION + "copt"] + flags + ["-g1"]
    result[_OPTION + "linkopt"] = settings[_OPTION + "linkopt"] + flags
    if "fuzzer" in attr.sanitizers:
        result[_OPTION + "linkopt"] += ["-fsanitize-link-c++-runtime", "-lm"]
        result[_OPTION + "extra_toolchains"] = ["//tests/rules/variants/platforms:clang_toolchain"]
        result[_OPTION + "platforms"] = ["//tests/rules/variants/platforms:clang"]
    return result

_OPTIONS = [_OPTION + name for name in ["copt", "extra_toolchains", "linkopt", "platforms"]]

def _instrumented_impl(ctx):
    program = ctx.attr.program[0][DefaultInfo]
    link = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.symlink(output = link, target_file = program.files_to_run.executable, is_executable = True)
    return [DefaultInfo(executable = link, runfiles = program.default_runfiles)]

instrumented = rule(
    implementation = _instrumented_impl,
    attrs = {
        "program": attr.label(
            cfg = transition(implementation = _instrument_impl, inputs = _OPTIONS, outputs = _OPTIONS),
            mandatory = True,
        ),
        "sanitizers": attr.string(mandatory = True, doc = "As for -fsanitize. `fuzzer` takes clang."),
    },
    executable = True,
)
