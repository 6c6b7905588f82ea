"""@pytorch: the targets that users name. It reads the locks, and fetches no wheel."""

load("//rules/private/common:processors.bzl", "host_processor", "lock_name", "lock_names", "processor_of_lock")
load("//rules/private/common:repository_tool.bzl", "environment_python", "read_python", "run_tool", "watched_path", "write_file")
load("//rules/private/common:stacks.bzl", "stack_of")
load("//rules/private/common:supported.bzl", "is_supported_host")
load("//rules/private/python:python_repository.bzl", "DEFAULT_PYTHON_VERSION")
load("//rules/private/toolchain:toolkits.bzl", "link_cuda_toolkit", "link_rocm_toolkit")
load(":unsupported_hub.bzl", "write_skipped_packages")
load(":wheel_names.bzl", "claim_repository", "closure_prefix", "label_prefix", "write_pins")

DEFAULT_LOCKS = {name: Label("//third_party:locks/{}.txt".format(name)) for name in lock_names(["cpu", "cuda"])}
_OLDEST_TORCH = [2, 11]

# torch_pytest and the Python host need these. They are pure Python, so our pins fit any lock that
# lacks them.
_OWN_PACKAGES = ["cloudpickle", "iniconfig", "packaging", "pluggy", "pygments", "pytest"]

_BUILD = """\
load("//:locks.bzl", "HUB")
load({rule}, {macro})

{call}(name = "targets", hub = HUB)
"""

_PACKAGES = {
    "BUILD.bazel": "root_targets",
    "cuda/BUILD.bazel": "cuda_targets",
    "pkg/BUILD.bazel": "package_targets",
}

_DESCRIPTION = """\
CLOSURE_PREFIX = {closure_prefix}
LOCKS = {locks}
LEFT_OUT = {left_out}
VENDORS = {vendors}
HUB = struct(
    locks = LOCKS,
    vendors = VENDORS,
    environment = {environment},
    cuda_toolkit = {cuda_toolkit},
    rocm_toolkit = {rocm_toolkit},
)
"""

def _check_torch(version, source):
    if [int(part) for part in version.split(".")[:2]] < _OLDEST_TORCH:
        fail("{} has torch {}. rules_pytorch needs 2.11 or later.".format(source, version))

def _read_locks(repository_ctx, python, locks):
    """Returns a struct for each: its `pins` by distribution, and the names that it has `left_out`."""
    arguments = ["{}={}".format(processor_of_lock(key), watched_path(repository_ctx, lock)) for key, lock in locks]
    read = json.decode(run_tool(repository_ctx, python["path"], "pypi/read_lock", arguments, pinned_packages = True, imports = ["pypi/processors", "pypi/requirements_file", "pypi/uv_lock"]))
    for lock in read:
        for included in lock["files"]:
            repository_ctx.watch(included)
    return [struct(left_out = lock["left_out"], pins = {pin["name"]: pin for pin in lock["pins"]}) for lock in read]

def _own_locks(repository_ctx, python):
    locks = {name: Label(lock) for name, lock in repository_ctx.attr.locks.items()}
    if not locks and python["version"] != DEFAULT_PYTHON_VERSION:
        fail(("The default locks hold wheels for Python {}, and this is Python {}. " +
              "Give pytorch_repositories or pytorch.configure `locks` made for it (torch_locks makes them), or an `environment`.").format(
            DEFAULT_PYTHON_VERSION,
            python["version"],
        ))
    return locks or DEFAULT_LOCKS

def _add_locks(repository_ctx, python, locks, found, more_of_pin = {}):
    """Adds to `found`: `locks` and `left_out` by the lock's key, and `pins` by repository."""
    read = _read_locks(repository_ctx, python, [("cpu", DEFAULT_LOCKS["cpu"])] + locks.items())
    for (key, lock), own in zip(locks.items(), read[1:]):
        pins = {name: read[0].pins[name] for name in _OWN_PACKAGES} | own.pins
        if "torch" not in pins:
            fail("The lock {} does not pin torch. Add it.".format(lock))
        _check_torch(pins["torch"]["version"], lock)
        processor = processor_of_lock(key)
        more = more_of_pin | ({} if processor == host_processor(repository_ctx) else {"processor": processor})
        found.locks[key] = {name: label_prefix(repository_ctx) + claim_repository(repository_ctx, found.pins, pin | more) for name, pin in pins.items()}
        found.left_out[key] = own.left_out

def _add_all_locks(repository_ctx, python, found):
    _add_locks(repository_ctx, python, _own_locks(repository_ctx, python), found)
    for stack, version in repository_ctx.attr.stack_pythons.items():
        locks = {key: Label(lock) for key, lock in repository_ctx.attr.stack_locks.items() if stack_of(key) == stack}
        if not locks:
            continue

        # A stack shares the wheels that the default one has too.
        more_of_pin = {} if version == python["version"] else {"stack_python": version}
        _add_locks(repository_ctx, read_python(repository_ctx, version), locks, found, more_of_pin)

def _write_needs(repository_ctx, pins):
    """Writes needs/NAME.bzl, from which a wheel that asks for extras of NAME learns what they need."""
    by_name = {}
    for repository, pin in pins.items():
        by_name.setdefault(pin["name"], []).append(label_prefix(repository_ctx) + repository)
    repository_ctx.file("needs/BUILD.bazel")
    for name, own in by_name.items():
        loads = ['load("{1}//:needs.bzl", needs_{0} = "NEEDS")\n'.format(*each) for each in enumerate(own)]
        entries = ", ".join(['"{1}": needs_{0}'.format(*each) for each in enumerate(own)])
        repository_ctx.file("needs/{}.bzl".format(name), "".join(loads) + "NEEDS_BY_REPOSITORY = {" + entries + "}\n")

def _describe_environment(repository_ctx, python, program):
    for folder in python["site_folders"]:
        repository_ctx.path(folder).readdir(watch = "yes")
    environment = json.decode(run_tool(repository_ctx, program, "python/probe_environment", imports = ["python/probe_python"]))
    _check_torch(environment["torch_version"], program)
    for name, path in environment["build_files"].items():
        repository_ctx.symlink(path, "environment/site-packages/" + name)
    repository_ctx.symlink("environment/site-packages/torch/include/ATen/dlpack.h", "environment/dlpack/dlpack.h")
    return environment

def _hub_repository_impl(repository_ctx):
    python = read_python(repository_ctx) if is_supported_host(repository_ctx) else None
    program = environment_python(repository_ctx)
    found = struct(left_out = {}, locks = {}, pins = {})
    environment = _describe_environment(repository_ctx, python, program) if python and program else None
    if python and not program:
        _add_all_locks(repository_ctx, python, found)

    write_pins(repository_ctx, found.pins, found.locks, found.left_out)
    _write_needs(repository_ctx, found.pins)
    has_nvcc = "nvidia-cuda-nvcc" in (environment["distributions"] if environment else found.locks.get(lock_name("cuda", host_processor(repository_ctx)), {}) if python else {})
    write_file(repository_ctx, "locks.bzl", _DESCRIPTION.format(
        closure_prefix = repr(closure_prefix(repository_ctx)),
        locks = found.locks,
        left_out = found.left_out,
        vendors = repository_ctx.attr.accelerators,
        environment = environment,
        cuda_toolkit = repr(link_cuda_toolkit(repository_ctx, has_nvcc)),
        rocm_toolkit = repr(link_rocm_toolkit(repository_ctx)),
    ))
    for path, macro in _PACKAGES.items():
        repository_ctx.file(path, _BUILD.format(
            rule = repr(str(Label("//rules/private/pypi:hub_targets.bzl"))),
            macro = repr(macro),
            call = macro,
        ))
    if not python:
        write_skipped_packages(repository_ctx, DEFAULT_LOCKS.values() + [Label(lock) for lock in repository_ctx.attr.locks.values() + repository_ctx.attr.stack_locks.values()], program)

hub_repository = repository_rule(
    implementation = _hub_repository_impl,
    attrs = {
        "accelerators": attr.string_dict(),
        "cuda_toolkit": attr.string(),
        "environment": attr.string(),
        # Strings, because Bazel 7 has no dictionary of labels by name.
        "locks": attr.string_dict(),
        "rocm_toolkit": attr.string(),
        "stack_locks": attr.string_dict(doc = "By lock_key."),
        "stack_pythons": attr.string_dict(),
    },
)
