"""The targets of a fetched wheel.

All wheels of one accelerator meet in one folder of the runfiles, as pip would install them.
NVIDIA's wheels find each other through $ORIGIN, which only works that way.
"""

load("//rules/private/common:py_info.bzl", "merged_py_infos")
load("//rules/private/common:stacks.bzl", "accelerator_of")
load("//rules/private/common:supported.bzl", "ONLY_WHERE_SUPPORTED")
load(":wheel_graph.bzl", "ReachInfo", "closure_name", "reach_targets")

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

def _installed_path(file, root, site):
    # Undoes the moving and renaming of fetch_wheel.py.
    folder, _, path = file.path[len(root):].partition("/")
    return ("" if folder == "prefix" else site) + path.removesuffix(".not_for_bazel").replace("%3A", ":").replace("__pycache__%2F", "__pycache__/")

def _wrong_python_modules(ctx, installed):
    """Puts a module that explains beside each native one. Only a Python that cannot load that looks at it."""
    suffix = ctx.attr.extension_suffix
    modules = [path.removesuffix(suffix) + ".py" for path in installed if path.endswith(suffix)]
    return {path: ctx.file._wrong_python for path in modules if path not in installed}

def _wheel_files_impl(ctx):
    root = ctx.label.workspace_root + "/"
    prefix = "{}/{}/".format(PACKAGES_FOLDER, ctx.attr.accelerator)
    site = ctx.attr.stdlib + "/site-packages/"
    installed = {_installed_path(file, root, site): file for file in ctx.files.srcs}
    links = installed | _wrong_python_modules(ctx, installed)
    if [path for path in installed if path.startswith("bin/")]:
        links["bin/" + ctx.file._script_python.basename] = ctx.file._script_python
    return [
        ReachInfo(
            files = depset(ctx.files.srcs),
            cut_off = depset(),
            reached = depset(),
            runfiles = ctx.runfiles(root_symlinks = {prefix + path: file for path, file in links.items()}),
        ),
        WheelInfo(
            distribution = ctx.attr.distribution,
            files = {path[len(site):]: file for path, file in installed.items() if path.startswith(site)},
            run_time_site = prefix + site[:-1],
            version = ctx.attr.version,
        ),
    ]

_wheel_files = rule(
    implementation = _wheel_files_impl,
    attrs = {
        "accelerator": attr.string(),
        "distribution": attr.string(),
        "extension_suffix": attr.string(),
        "srcs": attr.label_list(allow_files = True),
        "stdlib": attr.string(),
        "version": attr.string(),
        "_script_python": attr.label(default = "//rules/private/pypi:rules_pytorch_python", allow_single_file = True),
        "_wrong_python": attr.label(default = "//rules/private/pypi:wrong_python.py", allow_single_file = True),
    },
)

def _wheel_library_impl(ctx):
    own, reach = ctx.attr.wheel[WheelInfo], ctx.attr.reach[ReachInfo]
    if ctx.attr.closure:
        reach = ctx.attr.closure[ReachInfo]
    reached = {name: None for name in reach.reached.to_list()} if reach.cut_off else {}
    for name in reach.cut_off.to_list():
        if name not in reached:
            fail("{} needs {} through too long a chain of requirements. Use Bzlmod, or leave a wheel of the chain out of the lock.".format(own.distribution, name))
    return merged_py_infos([], imports = [own.run_time_site]) + [
        DefaultInfo(runfiles = reach.runfiles),
        WheelInfo(
            distribution = own.distribution,
            files = own.files,
            run_time_site = own.run_time_site,
            transitive_files = reach.files,
            version = own.version,
        ),
    ]

_wheel_library = rule(
    implementation = _wheel_library_impl,
    attrs = {
        "closure": attr.label(providers = [ReachInfo]),
        "reach": attr.label(providers = [ReachInfo]),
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

def wheel_targets(name, files, needs, locks, left_out, closure_prefix, **facts):
    """Declares a target for each lock that has this wheel, named by its lock_key.

    Args:
      name: the distribution.
      files: all that it installs.
      needs: what it requires, each as NAME or NAME[EXTRA].
      locks: {lock_key: {distribution: repository}}.
      left_out: {lock_key: the distributions that it does without on purpose}.
      closure_prefix: what comes before a repository of wheel_closure.bzl in a label, if there are any.
      **facts: its `version`, and the `extension_suffix` and `stdlib` of the Python that it is for.
    """
    for key, repositories in locks.items():
        if repositories.get(name, "").lstrip("@") == native.repository_name().lstrip("@"):
            own = key + "+files"
            _wheel_files(name = own, accelerator = accelerator_of(key), distribution = name, srcs = files, visibility = ["//visibility:public"], **facts)
            reach = reach_targets(name, needs, key, repositories, left_out[key], own = [own])
            closure = closure_prefix + closure_name(key, name) + "//:all" if closure_prefix and needs else None
            _wheel_library(name = key, closure = closure, reach = reach, wheel = own, target_compatible_with = ONLY_WHERE_SUPPORTED, visibility = ["//visibility:public"])
