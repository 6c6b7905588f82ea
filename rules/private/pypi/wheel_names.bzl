"""Declares and names the wheels' repositories. Only here do Bzlmod and WORKSPACE differ in that.

Under Bzlmod, the extension `wheels` declares one for each pin, named for its wheel. It is an
extension of its own, because reading a lock takes the Python that the first one declares.

A WORKSPACE macro cannot read a lock. It declares a fixed number of repositories, the slots, and
@pytorch tells each which wheel it holds.
"""

load("//rules/private/common:repository_tool.bzl", "write_file")
load(":wheel.bzl", "wheel_repository")
load(":wheel_closure.bzl", "wheel_closure")
load(":wheel_graph.bzl", "closure_name")

_SLOTS = ["pytorch_wheel_{}".format(slot) for slot in range(1024)]

# An empty repository of the extension `wheels`. Its full name tells those of the others.
_MARKER = "pytorch_wheels"

def _is_bzlmod(repository_ctx):
    """The extension's name is then part of the hub's."""
    return repository_ctx.name != "pytorch"

def label_prefix(repository_ctx):
    """Returns what comes before a repository's name in a label, wherever that label stands."""

    # buildifier: disable=canonical-repository
    return "@@" + Label("@" + _MARKER).workspace_name.removesuffix(_MARKER) if _is_bzlmod(repository_ctx) else "@"

def closure_prefix(repository_ctx):
    """As label_prefix, or "" in a WORKSPACE, which has no repositories of wheel_closure.bzl."""
    return label_prefix(repository_ctx) if _is_bzlmod(repository_ctx) else ""

def _candidates(repository_ctx, pin):
    if not _is_bzlmod(repository_ctx):
        # By a hash of the name, so that a change to one pin does not move, and refetch, the others.
        first = hash(pin["name"]) % len(_SLOTS)
        return _SLOTS[first:] + _SLOTS[:first]
    parts = [pin["name"], pin["version"]] + (["py" + pin["stack_python"]] if "stack_python" in pin else []) + ([pin["processor"]] if "processor" in pin else [])
    name = "".join([each if each.isalnum() or each in "-." else "_" for each in "-".join(parts).elems()])

    # A repository's name starts with a letter. Locks may pin one version with other hashes or extras.
    name = name if name[0].isalpha() else "wheel-" + name
    return [name] + ["{}-{}".format(name, number) for number in range(2, 100)]

def claim_repository(repository_ctx, pins, pin):
    """Finds a pin its repository.

    Args:
      repository_ctx: the hub's context.
      pins: the pins so far, by repository. This one is added.
      pin: as read_lock.py prints it.

    Returns:
      The repository's name.
    """
    for name in _candidates(repository_ctx, pin):
        if pins.setdefault(name, pin) == pin:
            return name
    fail("The locks pin more than {} different wheels, which is the limit of a WORKSPACE. Remove some, or use Bzlmod.".format(len(_SLOTS)))

def write_pins(repository_ctx, pins, locks, left_out):
    """Writes the files of @pytorch that tell which repositories there are, and what each holds.

    Args:
      repository_ctx: the hub's context.
      pins: by repository.
      locks: {lock_key: {distribution: repository}}.
      left_out: {lock_key: the distributions that it does without on purpose}.
    """
    repository_ctx.file("wheels.json", json.encode({"locks": {key: each.keys() for key, each in locks.items()}, "repositories": pins.keys()}))
    for key, repositories in locks.items():
        repository_ctx.file("locks/{}.json".format(key), json.encode({"left_out": left_out[key], "repositories": repositories}))
    for name in pins if _is_bzlmod(repository_ctx) else _SLOTS:
        write_file(repository_ctx, "pins/{}.json".format(name), json.encode(pins.get(name)))

def _declare(names):
    for name in names:
        wheel_repository(name = name, pin = "@pytorch//:pins/{}.json".format(name))

# buildifier: disable=unnamed-macro
def declare_slots():
    _declare(_SLOTS)

def _empty_repository_impl(repository_ctx):
    repository_ctx.file("BUILD.bazel")

_empty_repository = repository_rule(implementation = _empty_repository_impl)

def _wheels_impl(module_ctx):
    _empty_repository(name = _MARKER)
    described = json.decode(module_ctx.read(Label("@pytorch//:wheels.json"), watch = "yes"))
    _declare(described["repositories"])
    for key, distributions in described["locks"].items():
        for distribution in distributions:
            wheel_closure(name = closure_name(key, distribution), distribution = distribution, key = key)
    return module_ctx.extension_metadata(reproducible = True)

wheels = module_extension(implementation = _wheels_impl)
