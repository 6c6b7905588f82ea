"""@pytorch//pkg on a machine where our Python cannot run, and so cannot read the locks."""

load("//rules/private/common:repository_tool.bzl", "watched_path")
load("//rules/private/common:supported.bzl", "write_skipped_targets")

_INSTALLED = "import importlib.metadata as m; print(*(d.name for d in m.distributions()), sep='\\n')"

def _leading_name(text):
    return "".join([each if each.isalnum() or each in "-_." else " " for each in text.elems()]).partition(" ")[0]

def _names_in(line):
    """Those that a line of a lock may pin. One too many does no harm."""
    line = line.strip().removeprefix("name = ").strip("\"'")
    return [_leading_name(line), _leading_name(line.partition(".whl")[0].rpartition("/")[2].partition("-")[0])]

def _lines_of(repository_ctx, locks):
    paths, lines = [watched_path(repository_ctx, lock) for lock in locks], []

    # Starlark has no `while`.
    for index in range(100):
        for line in repository_ctx.read(paths[index]).splitlines() if index < len(paths) else []:
            lines.append(line)
            option, _, included = line.strip().replace("=", " ").partition(" ")
            if option in ("-r", "--requirement"):
                paths.append(paths[index].dirname.get_child(included.partition(" #")[0].strip()))
    return lines

def write_skipped_packages(repository_ctx, locks, environment):
    """Declares a skipped target for each distribution.

    Args:
      repository_ctx: the hub's context.
      locks: their labels.
      environment: the python of the user's environment, or None.
    """
    lines = _lines_of(repository_ctx, locks)
    if environment:
        lines += repository_ctx.execute([environment, "-c", _INSTALLED]).stdout.splitlines()
    names = [name.lower().replace(".", "-").replace("_", "-") for line in lines for name in _names_in(line) if name]
    write_skipped_targets(repository_ctx, names + [name.replace("-", "_") for name in names], "pkg/BUILD.bazel")
