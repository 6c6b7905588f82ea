"""@pytorch: the targets that users name. It reads the locks, and fetches no wheel."""

load(":python.bzl", "DEFAULT_PYTHON_VERSION")
load(":run.bzl", "environment_python", "read_python", "run_tool")
load(":wheel.bzl", "SLOT_COUNT", "slot_name")

_DEFAULT_LOCKS = {
    "cpu": Label("//third_party:locks/cpu.txt"),
    "cuda": Label("//third_party:locks/cuda.txt"),
}
_OLDEST_TORCH = [2, 11]

# torch_pytest needs these. They are pure Python, so our pins fit any lock that lacks them.
_PYTEST_PACKAGES = ["iniconfig", "packaging", "pluggy", "pygments", "pytest"]

_BUILD = """\
load("//:locks.bzl", "ENVIRONMENT", "LOCKS")
load({rule}, {macro})

{call}(name = "targets", locks = LOCKS, environment = ENVIRONMENT)
"""

def _check_torch(version, source):
    if [int(part) for part in version.split(".")[:2]] < _OLDEST_TORCH:
        fail("{} has torch {}. rules_pytorch needs 2.11 or later.".format(source, version))

def _read_lock(repository_ctx, python, lock):
    text = run_tool(repository_ctx, python["path"], "read_lock", [repository_ctx.path(lock)], pinned_packages = True)
    return {pin["name"]: pin for pin in json.decode(text)}

def _claim_slot(slots, pin):
    # By a hash of the name, so that a change to one pin does not move, and refetch, the others.
    for step in range(SLOT_COUNT):
        slot = (hash(pin["name"]) + step) % SLOT_COUNT
        if slots.setdefault(slot, pin) == pin:
            return slot_name(slot)
    fail("The locks pin more than {} different wheels. Remove some.".format(SLOT_COUNT))

def _assign_slots(repository_ctx, python, slots):
    """Returns {accelerator: {distribution: its slot}}, and fills `slots` with the pins."""
    locks = {name: Label(lock) for name, lock in repository_ctx.attr.locks.items()}
    if not locks and python["version"] != DEFAULT_PYTHON_VERSION:
        fail(("The default locks hold wheels for Python {}, and this is Python {}. " +
              "Give pytorch_repositories `locks` made for it, or an `environment`.").format(
            DEFAULT_PYTHON_VERSION,
            python["version"],
        ))
    defaults = _read_lock(repository_ctx, python, _DEFAULT_LOCKS["cpu"])
    assigned = {}
    for accelerator, lock in (locks or _DEFAULT_LOCKS).items():
        pins = {name: defaults[name] for name in _PYTEST_PACKAGES}
        pins.update(_read_lock(repository_ctx, python, lock))
        if "torch" not in pins:
            fail("The lock {} does not pin torch. Add it.".format(lock))
        _check_torch(pins["torch"]["version"], lock)
        assigned[accelerator] = {name: _claim_slot(slots, pin) for name, pin in pins.items()}
    return assigned

def _describe_environment(repository_ctx, python, program):
    for folder in python["site_folders"]:
        repository_ctx.path(folder).readdir(watch = "yes")
    environment = json.decode(run_tool(repository_ctx, program, "probe_environment"))
    _check_torch(environment["torch_version"], program)
    include = environment["torch_folder"] + "/include"
    repository_ctx.symlink(include, "environment/torch/include")
    repository_ctx.symlink(include + "/ATen/dlpack.h", "environment/dlpack/dlpack.h")
    return environment

def _hub_repository_impl(repository_ctx):
    python = read_python(repository_ctx)
    program = environment_python(repository_ctx)
    slots = {}
    environment = _describe_environment(repository_ctx, python, program) if program else None
    locks = {} if program else _assign_slots(repository_ctx, python, slots)

    for slot in range(SLOT_COUNT):
        repository_ctx.file("slots/{}.json".format(slot), json.encode(slots.get(slot)))
    repository_ctx.file("locks.bzl", "LOCKS = {}\nENVIRONMENT = {}\n".format(locks, environment))
    for path, macro in [("BUILD.bazel", "root_targets"), ("pkg/BUILD.bazel", "package_targets")]:
        repository_ctx.file(path, _BUILD.format(
            rule = repr(str(Label("//rules/private:hub_targets.bzl"))),
            macro = repr(macro),
            call = macro,
        ))

hub_repository = repository_rule(
    implementation = _hub_repository_impl,
    attrs = {
        "environment": attr.string(),
        # Strings, because Bazel 7 has no dictionary of labels by name.
        "locks": attr.string_dict(),
    },
)
