"""`split_cuda_archs`: the stages of one run of nvcc, as actions. nvcc_stages.py runs each.

    source ─┬─ CudaFrontEnd ─────────────────────────┬─ CudaHost ──── the host's object
            ├─ CudaPtx, the newest ─┬─ CudaStub ─────┘
            │                       └─ CudaCubin ─┬─ CudaFatbin ───── the device's object
            └─ CudaPtx, each other ─── CudaCubin ─┘

Only CudaStub and CudaFatbin depend on which architectures there are. CudaStub copies a file that is
the same for all of them, so that CudaHost's inputs keep their names when an architecture is added.
"""

load("//rules/private/toolchain:architectures.bzl", "cuda_architectures", "nvcc_flags")
load(":resources.bzl", "compile_resources")
load(":step.bzl", "run_step")

_GENCODE = "-gencode=arch=compute_"

# These choose architectures or outputs, or run the stages in another way.
_CONFLICTING = ("-arch", "--gpu-architecture", "-code", "--gpu-code", "-gencode", "--generate-code", "-dc", "--device-c", "-rdc", "--relocatable-device-code", "-dlto", "--dlink-time-opt", "--threads", "-t")

def _check(ctx, settings):
    if ctx.attr.relocatable_device_code:
        fail("split_cuda_archs does not work with relocatable_device_code. Leave one of them out.")
    for flag in settings.own.cuda_copts:
        if flag.partition("=")[0].rstrip("0123456789") in _CONFLICTING:
            fail("split_cuda_archs does not work with {} in `cuda_copts`. Remove it: `cuda_archs` chooses the architectures, and Bazel compiles them in parallel.".format(flag))

def _by_architecture(flags):
    """Returns the -gencode flags by their number, such as 90a, with the newest last."""
    numbers = {}
    for flag in flags:
        if flag.startswith(_GENCODE):
            numbers.setdefault(flag[len(_GENCODE):].partition(",")[0], []).append(flag)
    return {number: numbers[number] for number in sorted(numbers, key = lambda each: int(each.rstrip("af")))}

def split_cuda_steps(ctx, settings, unit, output, nvcc):
    """Declares the actions of one source.

    Args:
      ctx: the rule's context.
      settings: from compiler_settings.
      unit: from build_variant.
      output: the object of the host's code.
      nvcc: a struct of the `command`, `env`, `host_flags`, `options` and `tools` of a whole run,
        and `compile_source`, which declares a stage that reads the source and its headers.

    Returns:
      The steps.
    """
    _check(ctx, settings)
    architectures = _by_architecture(nvcc.command)
    command = [word for word in nvcc.command if not word.startswith(_GENCODE)]
    own = _by_architecture(nvcc_flags(cuda_architectures(" ".join(ctx.attr.cuda_archs), []))) if ctx.attr.cuda_archs else []
    shared = ["--identity=" + output.short_path] + ["--possible-architecture=" + number for number in own]
    resources = compile_resources(unit, bool(ctx.attr.libtorch), 1)

    def declare(suffix):
        return ctx.actions.declare_file(output.basename.removesuffix("o") + suffix, sibling = output)

    def options(stage, parts):
        return shared + ["--stage=" + stage] + ["--part={}={}".format(name, file.path) for name, file in parts.items()]

    def later_stage(mnemonic, stage, gencodes, parts, made):
        """The source is not among its inputs, so it runs again only if an earlier stage's output changes."""
        headers = [settings.toolkit.cc_info.compilation_context.headers] if stage == "host" else []
        return run_step(
            ctx,
            "run_compiler",
            nvcc.options + options(stage, parts),
            command = command + gencodes + ["-c", unit.source.path, "-o", made.path],
            env = nvcc.env,
            inputs = parts.values() + [nvcc.host_flags],
            message = "Making {} for %{{label}}".format(made.basename),
            mnemonic = mnemonic,
            other_inputs = nvcc.tools + headers,
            outputs = [made],
            programs = settings.toolkit.tools,
            resources = resources if stage in ("cubin", "host") else None,
        )

    steps, images, stubs = [], {}, []
    for number, gencodes in architectures.items():
        ptx, real = declare("compute_{}.ptx".format(number)), ["{0}{1},code=sm_{1}".format(_GENCODE, number)]
        stubs.append(declare("compute_{}.stub".format(number)))
        steps.append(nvcc.compile_source("CudaPtx", command + real, [ptx, stubs[-1]], options("ptx", {"stub": stubs[-1]})))
        images["compute_" + number] = ptx
        if real[0] in gencodes:
            images["sm_" + number] = declare("sm_{}.cubin".format(number))
            steps.append(later_stage("CudaCubin", "cubin", real, {"compute_" + number: ptx}, images["sm_" + number]))
    translated, stub = declare("host"), declare("stub")
    return steps + [
        nvcc.compile_source("CudaFrontEnd", command, [translated], options("front", {})),
        later_stage("CudaStub", "stub", [], {"stub": stubs[-1]}, stub),
        later_stage("CudaHost", "host", [], {"stub": stub, "translated": translated}, output),
        later_stage("CudaFatbin", "fatbin", [flag for each in architectures.values() for flag in each], images, declare("fatbin.o")),
    ]
