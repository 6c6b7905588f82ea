"""torch_wheel: Python libraries and extensions as a wheel."""

load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")
load("//rules/private/cc:libtorch.bzl", "LibtorchInfo")
load("//rules/private/common:flags.bzl", "BUILT_IN_ACCELERATORS", "FlagInfo", "PLATFORM_ACCELERATOR")
load("//rules/private/common:flavour.bzl", "flavour_attributes", "flavour_transition")
load("//rules/private/common:processors.bzl", "PROCESSORS")
load("//rules/private/common:py_info.bzl", "ANY_PY_INFO", "py_info_of")
load("//rules/private/common:python_tool.bzl", "python_tool_attributes")
load("//rules/private/common:supported.bzl", "only_where_supported")
load("//rules/private/common:target_processor.bzl", "PROCESSOR_ATTRIBUTE", "target_processor")
load("//rules/private/python:native_code.bzl", "native_code_aspect")
load("//rules/private/python:python_context.bzl", "CONTEXT_ATTRIBUTES")
load("//rules/private/python:python_runtime.bzl", "PythonRuntimeInfo")
load("//rules/private/toolchain:binutils.bzl", "binutil")
load("//rules/private/toolchain:cpu_isa.bzl", "CPU_ISAS")
load("//rules/private/toolchain:manylinux_toolchain.bzl", "manylinux_toolchain_id")
load(":develop.bzl", "EditableInfo", "develop")
load(":python_libraries.bzl", "check_requirements", "libraries_aspect", "merged_libraries")
load(":stated_project.bzl", "STATED_ATTRIBUTES", "escaped", "stated_project")
load(":tool.bzl", "write_archive")
load(":torch_version.bzl", "TorchVersionInfo", "torch_version_aspect")
load(":wheel_contents.bzl", "add_once", "wheel_contents")

_FLAVOUR = "{flavour}"
_PYTHON_ONLY = "python"

TorchWheelInfo = provider(
    "A wheel.",
    fields = {
        "built_for": "str: its torch and its flavour. Wheels that agree in this and in their names are as good as each other.",
        "file": "File: the wheel.",
        "imports": "depset of str: the import folders of its `deps`, which have the distributions that they use.",
        "runfiles": "runfiles: those of its `deps`.",
    },
)

def _torch_release(ctx):
    # Indexes disagree on the local part: the same build is 2.13.0 on PyPI and 2.13.0+cu130 elsewhere.
    return ctx.attr.libtorch[0][TorchVersionInfo].version.partition("+")[0] if ctx.attr.libtorch else ""

def _cuda_major(ctx):
    is_for_cuda = ctx.attr.libtorch and ctx.attr._accelerator[0][FlagInfo].value == "cuda" and not ctx.attr.python_only
    return ctx.attr.libtorch[0][LibtorchInfo].cuda_major if is_for_cuda else ""

def _filled(ctx, text, flavour):
    if "{cuda}" in text and flavour.startswith("cuda") and ctx.attr._accelerator[0][FlagInfo].value == "cuda" and not _cuda_major(ctx):
        fail("{cuda} cannot be filled in, because this torch has no libcudart among its wheels. Write the number in its place.")
    return text.replace(_FLAVOUR, flavour).replace("{torch}", _torch_release(ctx)).replace("{cuda}", _cuda_major(ctx))

def _version(ctx, stated):
    """PEP 643: a source archive has one name and one version, and so has every wheel built from it."""
    if not ctx.attr._source_archive[FlagInfo].value:
        return stated.version
    public, _, local = stated.version.partition("+")
    for attribute, text in {"distribution": stated.distribution, "version": public}.items():
        if "{" in text:
            fail(("{} is {}, which would depend on who builds the source archive. Move the part in braces " +
                  "to the local version, as in \"1.2+{{flavour}}\".").format(attribute, repr(text)))
    return public if "{" in local else stated.version

def _flavour_name(accelerator, isa):
    return accelerator + ("" if isa == "baseline" else "-" + isa)

def _conflicts(ctx, flavour):
    flavours = [_flavour_name(each, isa) for each in BUILT_IN_ACCELERATORS for isa in CPU_ISAS if isa != "native"]
    others = [each for each in flavours + [_PYTHON_ONLY] if each != flavour]
    return {_filled(ctx, conflict, other): None for conflict in ctx.attr.conflicts for other in others}.keys()

def _newest(versions):
    return max([[int(part) for part in version.split(".")] for version in versions])

def _torch_requirement(ctx, contents):
    """module_entry.c makes the same demand when an extension is imported."""
    stable = [extension.torch_stable_abi for extension in contents.extensions]
    if stable and all(stable) and not contents.has_other_native:
        return "torch>={}.{}".format(*_newest(stable))
    return "torch==" + _torch_release(ctx)

def _tag(ctx, contents):
    python = ctx.attr._python[PythonRuntimeInfo]
    limited = [extension.py_limited_api for extension in contents.extensions]
    processor = target_processor(ctx)
    portable = manylinux_toolchain_id(processor)
    platform = ctx.attr.platform_tag or (portable if find_cc_toolchain(ctx).toolchain_id == portable else "linux_" + processor)
    if [each for each in PROCESSORS if each != processor and platform.endswith(each)]:
        fail("platform_tag is {}, but the wheel is built for {}. Leave it out, or choose it with a select().".format(platform, processor))
    if not limited and not contents.has_other_native:
        return "py3-none-" + ("any" if ctx.attr.python_only or not ctx.attr.platform_tag else platform)
    if all(limited) and not contents.has_other_native:
        return "cp{}{}-abi3-{}".format(*(_newest(limited) + [platform]))
    return "cp{}-cp{}-{}".format(python.version.replace(".", ""), python.extension_suffix.split("-")[1], platform)

def _project(ctx, stated, contents, flavour):
    """Returns the Project of wheel_metadata.py."""

    def flavoured(texts):
        return [_filled(ctx, text, flavour) for text in texts]

    scripts = ["{} = {}".format(*script) for script in ctx.attr.scripts.items()] + ctx.attr.entry_points.get("console_scripts", [])
    licenses = {}
    for file in ctx.files.license_files:
        add_once(licenses, file.basename, file)
    return {name: getattr(ctx.attr, name) for name in ("author", "classifiers", "license", "python_requires", "summary", "urls")} | {
        "conflicts": _conflicts(ctx, flavour),
        "distribution": _filled(ctx, stated.distribution, flavour),
        "entry_points": ctx.attr.entry_points | ({"console_scripts": scripts} if scripts else {}),
        "extras": {extra: flavoured(requires) for extra, requires in stated.extras.items()},
        "license_files": [file.path for file in licenses.values()],
        "provides": flavoured(ctx.attr.provides),
        "readme": ctx.file.readme.path if ctx.file.readme else "",
        "requires": ([_torch_requirement(ctx, contents)] if ctx.attr.requires_torch else []) + flavoured(stated.requires),
        "version": _filled(ctx, _version(ctx, stated), flavour.replace("-", ".").replace("_", ".").lower()),
    }

def _torch_wheel_impl(ctx):
    accelerator, isa = [flag[0][FlagInfo].value for flag in (ctx.attr._accelerator, ctx.attr._cpu_isa)]
    python = ctx.attr._python[PythonRuntimeInfo]
    torch = ctx.attr.libtorch[0][LibtorchInfo] if ctx.attr.libtorch else struct(links = {}, run_time_site = "")
    site = python.stdlib + "/site-packages"
    libraries = merged_libraries(ctx.label, ctx.attr.deps)
    contents = wheel_contents(ctx, site, libraries)
    if not contents.files:
        fail("The wheel would be empty. Put your Python libraries and extensions in `deps`, and other distributions in `requires`.")
    flavour = _PYTHON_ONLY if ctx.attr.python_only else _flavour_name(accelerator, isa)
    stated = stated_project(ctx)
    project = _project(ctx, stated, contents, flavour)
    check_requirements(libraries, project["requires"] + [each for extra in project["extras"].values() for each in extra])
    name, tag = escaped(project["distribution"]), _tag(ctx, contents)
    stem = name + "-" + project["version"]

    toolchain = find_cc_toolchain(ctx)
    linked = contents.files.values() + contents.carriable
    debug = {"debug_symbols": ctx.actions.declare_directory(ctx.label.name + ".debug")} if ctx.attr.debug_symbols == "separate" else {}
    description = {
        "ambiguous": contents.ambiguous,
        "debug_folder": debug["debug_symbols"].path if debug else "",
        "debug_symbols": ctx.attr.debug_symbols,
        "files": {place: file.path for place, file in contents.files.items()},
        "label": "//{}:{}".format(ctx.label.package, ctx.label.name),
        "linking": {
            "carriable": [file.path for file in contents.carriable],
            "folder": "{}/{}.libs".format(site, name),
            "generated": [file.path for file in linked if not file.is_source],
            "local_folders": [folder for folder in (python.run_time_prefix, torch.run_time_site) if folder.startswith("/")],
            "torch_libraries": [site + "/" + path for path in torch.links],
        },
        "objcopy": binutil(ctx, "objcopy"),
        "project": project,
        "python_only": ctx.attr.python_only,
        "site": site,
        "stated": stated.rest,
        "stem": stem,
        "tag": tag,
    }
    file = ctx.actions.declare_file("{}.dist/{}-{}.whl".format(ctx.label.name, stem, tag))
    built_for = "torch {} ({})".format(_torch_release(ctx), (flavour + " " + _cuda_major(ctx)).strip())
    info = TorchWheelInfo(
        built_for = built_for,
        file = file,
        imports = depset(transitive = [py_info_of(dep).imports for dep in ctx.attr.deps]),
        runfiles = ctx.runfiles().merge_all([dep[DefaultInfo].default_runfiles for dep in ctx.attr.deps]),
    )
    inputs = linked + ctx.files.license_files + ctx.files.readme
    return [info, EditableInfo(inputs = depset(inputs))] + write_archive(
        ctx,
        "write_wheel",
        description,
        file,
        inputs = inputs,
        mnemonic = "TorchWheel",
        output_groups = debug,
        progress_message = "Making the wheel %{label}",
        tools = [toolchain.all_files],
    )

_torch_wheel = rule(
    implementation = _torch_wheel_impl,
    doc = """A reproducible wheel of Python libraries and extensions, pinned to the configured torch.

torch and other distributions stay out of it. In `distribution`, `version`, `requires`, `extras`
and `provides`, `{flavour}` stands for this build, such as `cpu` or `cuda-avx2`, and `{torch}` for
torch's release, such as `2.13.0`. `{cuda}` is CUDA's major version, such as `13`, and is empty
for other accelerators. `bazel run :NAME.develop -- PYTHON` makes an editable install of it.
See docs/kernels/wheels.md.""",
    attrs = CONTEXT_ATTRIBUTES | PROCESSOR_ATTRIBUTE | STATED_ATTRIBUTES | flavour_attributes() | python_tool_attributes("//rules/private/shipping:write_wheel") | {
        "accelerator": attr.string(doc = "The accelerator to build `deps` for. By default it follows the `accelerator` flag."),
        "author": attr.string(doc = "A name, with or without `<address>`."),
        "classifiers": attr.string_list(doc = "Trove classifiers."),
        "conflicts": attr.string_list(doc = "Distributions that must not be installed beside it. `{flavour}` stands for each other flavour."),
        "cpu_isa": attr.string(values = [""] + CPU_ISAS, doc = "The instruction set of its extensions. By default it follows the flag."),
        # Bazel 9 crashes on a transition of such an attribute.
        "data_files": attr.label_keyed_string_dict(allow_files = True, aspects = [native_code_aspect], doc = "Files to install outside site-packages, each with its folder below the environment's prefix, such as `share/my_ops`."),
        "debug_symbols": attr.string(default = "drop", values = ["drop", "keep", "separate"], doc = "What becomes of the debug information of `--copt=-g` or `-c dbg`. `separate` writes it to the folder `NAME.debug`."),
        "deps": attr.label_list(aspects = [libraries_aspect, native_code_aspect], cfg = flavour_transition, providers = ANY_PY_INFO, doc = "Python libraries and extensions. Their dependencies and data go in too."),
        "distribution": attr.string(doc = "The name that pip knows it by. Required, unless only pip builds it and `[project]` has the name."),
        "entry_points": attr.string_list_dict(doc = "Lines of `name = module:object`, by group."),
        "extras": attr.string_list_dict(doc = "More requirements, by the name of the extra."),
        "libtorch": attr.label(aspects = [torch_version_aspect], cfg = flavour_transition),
        "license": attr.string(doc = "An SPDX expression, such as `Apache-2.0`."),
        "license_files": attr.label_list(allow_files = True, doc = "The texts of its licences."),
        "platform_tag": attr.string(doc = "The wheel's platform tag, such as `manylinux_2_28_x86_64`. The build checks the native code against it. For a wheel with native code, the default is manylinux with the pinned toolchain, and plain `linux` with any other."),
        "provides": attr.string_list(doc = "Other distribution names that it stands in for, such as the project's name without a flavour."),
        "python_only": attr.bool(doc = "Leaves out all native code, and so compiles nothing."),
        "python_requires": attr.string(doc = "The Python versions that it supports, such as `>=3.11`."),
        "readme": attr.label(allow_single_file = True, doc = "Its description, in Markdown, reStructuredText or plain text."),
        "requires": attr.string_list(doc = "Requirements besides torch, such as `numpy>=2`. With `extras`, it must name each distribution that `deps` depend on directly."),
        "requires_torch": attr.bool(default = True, doc = "False leaves out the pin on torch, for a wheel that does not use it."),
        "scripts": attr.string_dict(doc = "Commands that pip installs, as `module:function` by name."),
        "summary": attr.string(doc = "One line about it."),
        "urls": attr.string_dict(doc = "The project's URLs, by label, such as `Homepage`."),
        "version": attr.string(doc = "The version, in the normal form of PEP 440, such as `1.2rc1` or `1.2+{flavour}`. Required as `distribution` is."),
        "_accelerator": attr.label(default = "//rules/config:accelerator", cfg = flavour_transition),
        "_cpu_isa": attr.label(default = "//rules/config:cpu_isa", cfg = flavour_transition),
        "_source_archive": attr.label(default = "//rules/private/shipping:source_archive"),
    },
    fragments = ["cpp"],
    toolchains = use_cc_toolchain(),
)

def torch_wheel(name, **kwargs):
    _torch_wheel(name = name, libtorch = Label("@pytorch//:libtorch"), platform_accelerator = PLATFORM_ACCELERATOR, **only_where_supported(kwargs))
    develop(name, only_where_supported(kwargs))

def wheel_without_torch(name, **kwargs):
    """For our own wheels, which neither link torch nor pin it. It fetches no torch."""
    _torch_wheel(name = name, platform_accelerator = PLATFORM_ACCELERATOR, requires_torch = False, **only_where_supported(kwargs))
    develop(name, only_where_supported(kwargs))
