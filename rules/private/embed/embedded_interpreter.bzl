"""embedded_interpreter: a Python interpreter as a static archive."""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common", "cc_import", "cc_library")
load("//rules/private/common:arguments.bzl", "known_bool")
load("//rules/private/common:flags.bzl", "PLATFORM_ACCELERATOR")
load("//rules/private/common:supported.bzl", "only_where_supported")
load(":payload.bzl", "payload", "payload_library")
load(":payload_archive.bzl", "payload_archive")
load(":payload_modules.bzl", "payload_modules")
load(":payload_platforms.bzl", "payload_for_target_platform")
load(":registration.bzl", "helper_attributes", "registration_library", "write_registration")
load(":variants.bzl", "SUFFIXES", "VARIANTS", "archive_name")

# The last name is there for the linker to print, if a program has it twice.
_DECLARATIONS = """\
extern "C" const char _binary_{stem}_start[], _binary_{stem}_end[];
extern "C" __attribute__((visibility("hidden")))
const char link_only_one_embedded_interpreter_of_the_variant_{variant} = 0;"""

def _payload_registration_impl(ctx):
    variant = VARIANTS[ctx.attr.variant]
    statement = 'registry.AddPayload("{0}", {1}, _binary_{2}_start, _binary_{2}_end);'
    source = write_registration(
        ctx,
        declarations = _DECLARATIONS.format(stem = variant.stem, variant = variant.name),
        statement = statement.format(variant.name, json.encode(ctx.attr.interpreter), variant.stem),
    )
    return [DefaultInfo(files = depset([source]))]

_payload_registration = rule(
    implementation = _payload_registration_impl,
    attrs = {"interpreter": attr.string(), "variant": attr.string()},
)

def _system_libraries(ctx):
    for name in ctx.attr.exported_external_deps:
        if not name[:1].isalnum() or not all([each.isalnum() or each in "+-._" for each in name.elems()]):
            fail(("exported_external_deps: {} is not the name of a system library. Write \"z\" for libz.so, " +
                  "and put Bazel targets in exported_deps.").format(repr(name)))
    flags = {"-l" + name: None for name in ctx.attr.exported_external_deps}.keys()
    linker_input = cc_common.create_linker_input(owner = ctx.label, user_link_flags = flags)
    return CcInfo(linking_context = cc_common.create_linking_context(linker_inputs = depset([linker_input])))

def _embedded_library_impl(ctx):
    infos = [library[CcInfo] for library in ctx.attr.deps]
    runfiles = [target[DefaultInfo].default_runfiles for target in ctx.attr.deps + [ctx.attr.payload]]
    return [
        cc_common.merge_cc_infos(direct_cc_infos = infos + [_system_libraries(ctx)]),
        DefaultInfo(files = depset(ctx.files.archives), runfiles = ctx.runfiles().merge_all(runfiles)),
    ]

# A cc_library would print "nothing to build" in place of the archive's path.
_embedded_library = rule(
    implementation = _embedded_library_impl,
    attrs = {
        "archives": attr.label_list(allow_files = True),
        "deps": attr.label_list(providers = [CcInfo]),
        "exported_external_deps": attr.string_list(),
        "payload": attr.label(),
    },
    provides = [CcInfo],
)

def _refused_impl(ctx):
    fail(ctx.attr.problem)

# Fails when it is built, so that the rest of its package still loads.
_refused = rule(implementation = _refused_impl, attrs = {"problem": attr.string()})

def _find_problem(suffix, legacy, platforms):
    if suffix not in SUFFIXES:
        return "Unknown suffix {}. Choose one of: {}.".format(repr(suffix), ", ".join(SUFFIXES))
    if legacy and suffix != "cuda":
        return "legacy = True needs suffix = \"cuda\", not {}. Change the suffix, or leave out `legacy`.".format(repr(suffix))
    if type(platforms) == "select":
        return "`platforms` cannot be a select(). List them all: the link picks the one that fits."
    named = {}
    for platform in [native.package_relative_label(each) for each in platforms]:
        if platform.name in named:
            return "The platforms {} and {} would give two payloads the name {}. Remove one, or list an alias of it.".format(
                named[platform.name],
                platform,
                repr(platform.name),
            )
        named[platform.name] = platform
    return None

def _declare_library(name, variant, frozen, builtins, helper):
    """Returns the attributes that give `payload` its code and its modules."""
    modules = [name + ".modules"] if frozen or builtins else []
    if modules:
        payload_modules(name = modules[0], accelerator = variant.accelerator, platform_accelerator = PLATFORM_ACCELERATOR, frozen = frozen, builtins = builtins, **helper)
        cc_library(name = name + ".builtins", srcs = modules, deps = modules, alwayslink = True, linkstatic = True, **helper)
    payload_library(name = name + ".library", variant = variant, deps = [name + ".builtins"] if modules else [], **helper)
    return {"library": name + ".library", "modules": modules}

def _declare_platforms(name, label, variant, platforms, parts, helper):
    """Declares NAME_payload, and returns the archive of each platform."""
    payloads, archives = [], []
    for platform in platforms:
        short = native.package_relative_label(platform).name
        payloads.append("{}_payload_for_{}".format(name, short))
        archives.append("/".join([name, short, archive_name(variant)]))
        payload(name = payloads[-1], variant = variant, platform = platform, **(parts | helper))
        payload_archive("{}_archive_for_{}".format(name, short), payloads[-1], archives[-1], variant, **helper)
    payload_for_target_platform(
        name = name + "_payload",
        interpreter = label,
        labels = [str(native.package_relative_label(platform)) for platform in platforms],
        payloads = payloads,
        platforms = platforms,
        **helper
    )
    return archives

def embedded_interpreter(
        name,
        suffix,
        legacy = False,
        exported_deps = [],
        exported_external_deps = [],
        frozen = [],
        builtins = [],
        platforms = [],
        **kwargs):
    """Packs a Python interpreter into `NAME/embedded_interpreter_SUFFIX.a`.

    The target is a C++ library. It links the archive whole, hands `-Wl,--export-dynamic` to every
    dependent, and brings its variant's torch as runfiles. See docs/serving/embedded-interpreter.md.

    Args:
      name: the target's name.
      suffix: the variant: "cpu", "cuda", "all" or "rocm".
      legacy: puts the payload in `.data`, between the start and end symbols that torch::deploy used.
        It needs `suffix = "cuda"`.
      exported_deps: C++ libraries handed on to whatever depends on this.
      exported_external_deps: system libraries that dependents must link, by name: "z" for libz.so.
      frozen: Python libraries compiled into the payload, with their dependencies and data.
      builtins: native modules in the payload: `torch_extension` targets, and C++ libraries that
        define `PyInit_NAME`.
      platforms: Bazel platforms. Each gets a payload, and the link picks the one that fits.
      **kwargs: common attributes, such as `tags`, `testonly` and `visibility`.
    """
    kwargs = only_where_supported(kwargs)
    problem = _find_problem(suffix, known_bool("legacy", legacy), platforms)
    if problem:
        _refused(name = name, problem = problem, **kwargs)
        return
    variant = VARIANTS[suffix + ("_legacy" if legacy else "")]
    declare_interpreter(name, variant, exported_deps, exported_external_deps, frozen, builtins, platforms, **kwargs)

# buildifier: disable=function-docstring-args
def declare_interpreter(name, variant, exported_deps = [], exported_external_deps = [], frozen = [], builtins = [], platforms = [], **kwargs):
    """As embedded_interpreter, for a variant of variants.bzl."""
    label = str(native.package_relative_label(name)).lstrip("@")
    helper = helper_attributes(kwargs) | {"visibility": kwargs.get("visibility")}
    archives = [name + "/" + archive_name(variant)]

    if platforms:
        # These need not build for any other platform.
        manual = helper | {"tags": depset(["manual"] + (helper.get("tags") or [])).to_list()}
        parts = _declare_library(name, variant, frozen, builtins, manual)
        archives += _declare_platforms(name, label, variant, platforms, parts, helper)
    else:
        parts = _declare_library(name, variant, frozen, builtins, helper)
        payload(name = name + "_payload", variant = variant, **(parts | helper))

    payload_archive(name + "_archive", name + "_payload", archives[0], variant, **helper)
    cc_import(name = name + ".whole", static_library = archives[0], alwayslink = True, **helper)
    _payload_registration(name = name + ".registration", interpreter = label, variant = variant.name, **helper)
    registration_library(
        name = name + ".linked",
        source = name + ".registration",
        deps = [name + ".whole", Label("@pytorch//:cxx_runtime")],
        linkopts = ["-Wl,--export-dynamic"],
        **helper
    )
    _embedded_library(
        name = name,
        archives = archives,
        deps = [name + ".linked"] + exported_deps,
        exported_external_deps = exported_external_deps,
        payload = name + "_payload",
        **kwargs
    )
