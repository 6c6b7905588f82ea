"""The targets of a fetched wheel.

All wheels of one accelerator meet in one folder of the runfiles, as pip would install them.
NVIDIA's wheels find each other through $ORIGIN, which only works that way.
"""

load(":py_info.bzl", "ANY_PY_INFO", "merged_py_infos")
load(":python_runtime.bzl", "PYTHON_ATTRIBUTE", "PythonRuntimeInfo")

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

def _installed_path(file, root):
    # Undoes the renaming of fetch_wheel.py.
    return file.path[len(root):].removesuffix(".not_for_bazel").replace("%3A", ":")

def _wheel_library_impl(ctx):
    root = ctx.label.workspace_root + "/files/"
    prefix = "{}/{}/".format(PACKAGES_FOLDER, ctx.attr.accelerator)
    site = ctx.attr._python[PythonRuntimeInfo].stdlib + "/site-packages/"
    installed = {_installed_path(file, root): file for file in ctx.files.srcs}
    runfiles = ctx.runfiles(root_symlinks = {prefix + path: file for path, file in installed.items()})
    run_time_site = prefix + site[:-1]
    return merged_py_infos(ctx.attr.deps, imports = [run_time_site]) + [
        DefaultInfo(runfiles = runfiles.merge_all([dep[DefaultInfo].default_runfiles for dep in ctx.attr.deps])),
        WheelInfo(
            distribution = ctx.attr.distribution,
            files = {path[len(site):]: file for path, file in installed.items() if path.startswith(site)},
            run_time_site = run_time_site,
            transitive_files = depset(ctx.files.srcs, transitive = [dep[WheelInfo].transitive_files for dep in ctx.attr.deps]),
            version = ctx.attr.version,
        ),
    ]

_wheel_library = rule(
    implementation = _wheel_library_impl,
    attrs = PYTHON_ATTRIBUTE | {
        "accelerator": attr.string(),
        "deps": attr.label_list(providers = ANY_PY_INFO),
        "distribution": attr.string(),
        "srcs": attr.label_list(allow_files = True),
        "version": attr.string(),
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

def _target_name(accelerator, extra):
    return accelerator + "." + extra if extra else accelerator

def _dependency(requirement, accelerator, slots):
    name, _, extra = requirement.rstrip("]").partition("[")
    return "@{}//:{}".format(slots[name], _target_name(accelerator, extra))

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
        for extra, requirements in needs.items():
            # As with pip's --no-deps, what the lock leaves out stays out.
            pinned = [each for each in requirements if each.partition("[")[0] in slots]
            deps = [_dependency(each, accelerator, slots) for each in pinned]

            # torch imports numpy if it can, and warns if it cannot.
            if name == "torch" and "numpy" in slots and "numpy" not in pinned:
                deps.append(_dependency("numpy", accelerator, slots))
            _wheel_library(
                name = _target_name(accelerator, extra),
                accelerator = accelerator,
                distribution = name,
                version = version,
                srcs = [] if extra else files,
                deps = deps + ([":" + accelerator] if extra and name not in pinned else []),
                visibility = ["//visibility:public"],
            )
