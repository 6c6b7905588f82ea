"""The targets of a fetched wheel.

All wheels of one accelerator meet in one folder of the runfiles, as pip would install them.
NVIDIA's wheels find each other through $ORIGIN, which only works that way.
"""

load("//rules/private/common:py_info.bzl", "merged_py_infos")
load("//rules/private/python:python_runtime.bzl", "PYTHON_ATTRIBUTE", "PythonRuntimeInfo")

PACKAGES_FOLDER = "pytorch_packages"

WheelInfo = provider(
    "An installed wheel.",
    fields = {
        "distribution": "str: its normalised name.",
        "files": "dict: File by its path below site-packages.",
        "run_time_site": "str: that site-packages folder, absolute or from the root of the runfiles.",
        "transitive_files": "depset of File: those of this wheel and of all that it needs.",
        "version": "str: its version.",
    },
)

def path_below_site(file):
    """Returns "" for a file that is not part of a wheel."""
    return file.path.partition("/site-packages/")[2]

# Wheels may require each other in a cycle, which targets cannot, and no wheel knows more than its
# own requirements. So a wheel has a target for each distance from the one that the user named, and
# depends on the next distance's. A cycle ends at the last, long after it has reached every wheel.
_DISTANCES = 20

def _installed_path(file, root):
    # Undoes the renaming of fetch_wheel.py.
    return file.path[len(root):].removesuffix(".not_for_bazel").replace("%3A", ":")

def _wrong_python_modules(ctx, installed):
    """Puts a module that explains beside each native one. Only a Python that cannot load that looks at it."""
    suffix = ctx.attr._python[PythonRuntimeInfo].extension_suffix
    modules = [path.removesuffix(suffix) + ".py" for path in installed if path.endswith(suffix)]
    return {path: ctx.file._wrong_python for path in modules if path not in installed}

def _wheel_files_impl(ctx):
    root = ctx.label.workspace_root + "/files/"
    prefix = "{}/{}/".format(PACKAGES_FOLDER, ctx.attr.accelerator)
    site = ctx.attr._python[PythonRuntimeInfo].stdlib + "/site-packages/"
    installed = {_installed_path(file, root): file for file in ctx.files.srcs}
    links = installed | _wrong_python_modules(ctx, installed)
    run_time_site = prefix + site[:-1]
    return merged_py_infos([], imports = [run_time_site]) + [
        DefaultInfo(runfiles = ctx.runfiles(root_symlinks = {prefix + path: file for path, file in links.items()})),
        WheelInfo(
            distribution = ctx.attr.distribution,
            files = {path[len(site):]: file for path, file in installed.items() if path.startswith(site)},
            run_time_site = run_time_site,
            transitive_files = depset(ctx.files.srcs),
            version = ctx.attr.version,
        ),
    ]

_wheel_files = rule(
    implementation = _wheel_files_impl,
    attrs = PYTHON_ATTRIBUTE | {
        "accelerator": attr.string(),
        "distribution": attr.string(),
        "srcs": attr.label_list(allow_files = True),
        "version": attr.string(),
        "_wrong_python": attr.label(default = "//rules/private/pypi:wrong_python.py", allow_single_file = True),
    },
)

def _wheel_library_impl(ctx):
    own, wheels = ctx.attr.wheel[WheelInfo], [ctx.attr.wheel] + ctx.attr.deps
    return merged_py_infos(wheels) + [
        DefaultInfo(runfiles = ctx.runfiles().merge_all([wheel[DefaultInfo].default_runfiles for wheel in wheels])),
        WheelInfo(
            distribution = own.distribution,
            files = own.files,
            run_time_site = own.run_time_site,
            transitive_files = depset(transitive = [wheel[WheelInfo].transitive_files for wheel in wheels]),
            version = own.version,
        ),
    ]

_wheel_library = rule(
    implementation = _wheel_library_impl,
    attrs = {
        "deps": attr.label_list(providers = [WheelInfo]),
        "wheel": attr.label(providers = [WheelInfo]),
    },
)

def _installed_wheel_impl(ctx):
    return [WheelInfo(
        distribution = ctx.attr.distribution,
        files = {path_below_site(file): file for file in ctx.files.srcs},
        run_time_site = ctx.attr.site,
        transitive_files = depset(ctx.files.srcs),
        version = ctx.attr.version,
    )]

installed_wheel = rule(
    implementation = _installed_wheel_impl,
    doc = "The files that builds need of a wheel in the user's environment. It stays there.",
    attrs = {
        "distribution": attr.string(),
        "site": attr.string(),
        "srcs": attr.label_list(allow_files = True),
        "version": attr.string(),
    },
)

def _target_name(accelerator, extra, distance):
    return accelerator + ("." + extra if extra else "") + ("+{}".format(distance) if distance else "")

def _dependency(requirement, accelerator, slots, distance):
    name, _, extra = requirement.rstrip("]").partition("[")
    return "@{}//:{}".format(slots[name], _target_name(accelerator, extra, distance))

def wheel_targets(name, version, slot, needs, locks):
    """Declares ACCELERATOR and ACCELERATOR.EXTRA, for each lock that has this wheel.

    Args:
      name: the distribution.
      version: its version.
      slot: this repository's name.
      needs: what fetch_wheel.py printed.
      locks: {accelerator: {distribution: slot}}.
    """
    files = native.glob(["files/**"])
    for accelerator, slots in locks.items():
        if slots.get(name) != slot:
            continue
        _wheel_files(name = accelerator + "+files", accelerator = accelerator, distribution = name, srcs = files, version = version)
        for extra, requirements in needs.items():
            # torch imports numpy if it can, and warns if it cannot.
            wanted = depset(needs[""] + requirements + (["numpy"] if name == "torch" else [])).to_list()

            # As with pip's --no-deps, what the lock leaves out stays out.
            pinned = [each for each in wanted if each.partition("[")[0] in slots and each != name]
            for distance in range(_DISTANCES + 1):
                _wheel_library(
                    name = _target_name(accelerator, extra, distance),
                    deps = [_dependency(each, accelerator, slots, distance + 1) for each in pinned if distance < _DISTANCES],
                    wheel = accelerator + "+files",
                    visibility = ["//visibility:public"],
                )
