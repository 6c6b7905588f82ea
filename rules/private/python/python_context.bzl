"""What a program needs to import its Python dependencies: paths, runfiles and a launcher."""

load("//rules/private/common:flavour.bzl", "flavour_attributes", "flavour_transition")
load("//rules/private/common:py_info.bzl", "ANY_PY_INFO", "py_info_of", "runfiles_path")
load("//rules/private/common:shell.bzl", "quote")
load("//rules/private/pypi:wheel_library.bzl", "PACKAGES_FOLDER")
load(":python_runtime.bzl", "PYTHON_ATTRIBUTE", "PythonRuntimeInfo")

CONTEXT_ATTRIBUTES = PYTHON_ATTRIBUTE | {
    "_launcher": attr.label(default = "//rules/private/python:launch/launcher.sh", allow_single_file = True),
    "_sitecustomize": attr.label(default = "//rules/private/python:launch/sitecustomize.py", allow_single_file = True),
}

# For a rule whose Python dependencies follow its own `accelerator`, and not the flag.
PY_DEPS_ATTRIBUTES = flavour_attributes() | {
    "accelerator": attr.string(),
    "py_deps": attr.label_list(providers = ANY_PY_INFO, cfg = flavour_transition),
}

_LAUNCHER_SUFFIX = ".python"
_USER_BASE = "pytorch_user_base"

def _shell_path(path):
    return quote(path) if path.startswith("/") else "\"$root\"/" + quote(path)

def _torch_versions(paths):
    """Returns the version of each torch among these files, by its folder site-packages."""
    found = [path.rpartition("/site-packages/torch-") for path in paths if path.endswith(".dist-info/METADATA")]
    return {above + "/site-packages": rest.partition(".dist-info/")[0] for above, is_torch, rest in found if is_torch}

def _other_torches(ctx, infos, runfiles, own_torch):
    """Returns the site-packages folders of pip.parse that hold torch. Fails unless it is the same as ours."""
    sources = depset(transitive = [info.transitive_sources for info in infos]).to_list()
    packages = [source for source in sources if source.path.endswith("site-packages/torch/__init__.py")]
    if not packages:
        return []
    theirs = _torch_versions([runfiles_path(ctx, file) for file in runfiles.files.to_list()])
    links = runfiles.merge_all([each[DefaultInfo].default_runfiles for each in own_torch]).root_symlinks.to_list()
    ours = _torch_versions([link.path for link in links if link.path.startswith(PACKAGES_FOLDER + "/")]).values()
    folders = [runfiles_path(ctx, source).removesuffix("/torch/__init__.py") for source in packages]
    for source, folder in zip(packages, folders):
        if theirs.get(folder) not in ours:
            fail(("{} depends on a second torch, {}. That is {}, and ours is {}. Give pip.parse and rules_pytorch " +
                  "the same lock, or depend on @pytorch//:torch in its place.").format(
                ctx.label,
                source.owner,
                theirs.get(folder, "of an unknown version"),
                " or ".join(ours) or "that of the environment",
            ))
    return folders

def _without_folders(ctx, runfiles, folders):
    if not folders:
        return runfiles
    starts = tuple([folder + "/" for folder in folders])
    return ctx.runfiles(
        [file for file in runfiles.files.to_list() if not runfiles_path(ctx, file).startswith(starts)],
        symlinks = runfiles.symlinks,
        root_symlinks = runfiles.root_symlinks,
    )

def _check_native_modules_fit(ctx, deps, suffix):
    """pip.parse picks wheels for the user's Python toolchain, which may not be our Python."""
    files = depset(transitive = [dep[DefaultInfo].default_runfiles.files for dep in deps]).to_list()
    modules = [file for file in files if file.extension == "so" and ".cpython-3" in file.basename and "/site-packages/" in file.path]

    # Some wheels have modules for several Pythons.
    fitting = {file.owner.workspace_name: None for file in modules if file.basename.endswith(suffix)}
    for file in modules:
        if file.owner.workspace_name not in fitting:
            fail(("{} depends on {}, which is built for another Python than ours ({}). Give pip.parse and " +
                  "rules_pytorch the same `python_version`, or put the package in our `locks`.").format(
                ctx.label,
                file.short_path,
                ctx.attr._python[PythonRuntimeInfo].version,
            ))

def declare_launcher(ctx, accelerator = ""):
    """Declares a launcher that will be `sys.executable`."""
    return ctx.actions.declare_file(ctx.label.name + ("." + accelerator if accelerator else "") + _LAUNCHER_SUFFIX)

# LD_PRELOAD cannot hold a path with a space. ASan wraps libstdc++'s exceptions only if it starts with
# them. Python and torch free little at exit, so leaks would fail every run.
_LOAD_ASAN = """\
export LD_LIBRARY_PATH={folder}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"
export LD_PRELOAD="{name} libstdc++.so.6 ${{LD_PRELOAD-}}" ASAN_OPTIONS="detect_leaks=0:${{ASAN_OPTIONS-}}"
"""

def _write_launcher(ctx, launcher, program, folders, sites, asan = []):
    name = runfiles_path(ctx, launcher)
    hook_folder = runfiles_path(ctx, ctx.file._sitecustomize).rpartition("/")[0]
    command = [ctx.attr._python[PythonRuntimeInfo].run_time_executable] + [runfiles_path(ctx, file) for file in program]
    ctx.actions.expand_template(
        template = ctx.file._launcher,
        output = launcher,
        is_executable = True,
        substitutions = {
            "%ASAN%\n": "".join([_LOAD_ASAN.format(folder = _shell_path(runfiles_path(ctx, file).rpartition("/")[0]), name = file.basename) for file in asan]),
            "%COMMAND%": " ".join([_shell_path(path) for path in command]),
            "%IMPORTS%": quote(":".join(folders)),
            "%NAME%": quote(name),
            "%PYTHONPATH%": ":".join([_shell_path(path) for path in [hook_folder] + folders]),
            "%SITES%": quote(":".join(depset(sites).to_list())),
            "%USER_BASE%": _USER_BASE,
        },
    )
    return name

def python_context(ctx, deps, launcher, imports = [], program = [], accelerators = [], asan = [], own_torch = []):
    """Writes a launcher. The rule needs CONTEXT_ATTRIBUTES.

    Args:
      ctx: the rule's context.
      deps: targets with PyInfo.
      launcher: the File to write. It runs the configured Python.
      imports: more import folders, from the root of the runfiles.
      program: Files that the launcher gives to Python before its own arguments.
      accelerators: those of the interpreters that the program links. Each brings its own torch, of
        which `deps` may know nothing, and so gets a launcher that puts that one first.
      asan: AddressSanitizer's runtime, for the launcher to load first, or nothing.
      own_torch: targets that have the program's torch in their runfiles, if `deps` do not.

    Returns:
      A struct of `runfiles`, and `manifest`: the lines that interpreter/host/payload/layout.cc reads.
    """
    python = ctx.attr._python[PythonRuntimeInfo]
    infos = [py_info_of(dep) for dep in deps]
    runfiles = ctx.runfiles().merge_all([dep[DefaultInfo].default_runfiles for dep in deps])
    other_torches = _other_torches(ctx, infos, runfiles, own_torch)
    _check_native_modules_fit(ctx, deps, python.extension_suffix)
    folders = depset(imports, transitive = [info.imports for info in infos], order = "preorder").to_list()
    sites = [folder for folder in folders if folder.startswith(PACKAGES_FOLDER + "/")]

    # As for a py_binary, the main repository's root is importable, and so is each other one's.
    repositories = {
        runfiles_path(ctx, source).partition("/")[0]: None
        for source in depset(program, transitive = [info.transitive_sources for info in infos]).to_list()
    }
    folders = [folder for folder in folders if folder not in sites + other_torches] + ({ctx.workspace_name: None} | repositories).keys() + ["."]
    sites += python.run_time_sites

    launchers = [launcher]
    manifest = ["launcher=" + _write_launcher(ctx, launcher, program, folders, sites, asan)]
    for accelerator in accelerators:
        site = "{}/{}/{}/site-packages".format(PACKAGES_FOLDER, accelerator, python.stdlib)
        if sites[:1] != [site] and not python.run_time_sites:
            launchers.append(declare_launcher(ctx, accelerator))
            manifest.append("launcher for {}={}".format(site, _write_launcher(ctx, launchers[-1], program, folders, [site] + sites)))
    user_hook = "{}/{}/site-packages/usercustomize.py".format(_USER_BASE, python.stdlib)
    own = ctx.runfiles(launchers + [ctx.file._sitecustomize] + program + asan, root_symlinks = {user_hook: ctx.file._sitecustomize})
    return struct(
        runfiles = own.merge_all([_without_folders(ctx, runfiles, other_torches), ctx.attr._python[DefaultInfo].default_runfiles]),
        manifest = manifest + ["import=" + folder for folder in folders] + ["site=" + site for site in sites],
    )

def only_starts_python(ctx, file):
    """Whether a File of the runfiles is one that python_context adds for `sys.executable`."""
    return file == ctx.file._sitecustomize or (not file.is_source and file.basename.endswith(_LAUNCHER_SUFFIX))
