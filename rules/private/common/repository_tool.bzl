"""How repository rules run our Python tools."""

load(":processors.bzl", "PROCESSORS", "host_processor", "repository_suffix")

_PRIVATE = Label("//rules/private:BUILD.bazel")

# -I leaves PYTHONPATH and the user's own packages out, so the import path is an argument.
# The answer goes through a file, which every Bazel reads as it reads paths: byte for byte.
_START = """
import runpy, sys
_, private, folders, site, module, *arguments = sys.argv
sys.path[:0] = [f"{private}/{folder}" for folder in folders.split()] + [site] * bool(site)
sys.argv[1:] = arguments
with open("answer", "w", encoding="utf-8") as sys.stdout:
    runpy.run_module(module, run_name="__main__", alter_sys=True)
"""

# Wheels of several hundred MB come over slow lines too.
_TIMEOUT_SECONDS = 6 * 3600

def watched_path(repository_ctx, label):
    """Returns a label's path. Since Bazel 8, asking for it is not enough to refetch on a change."""
    path = repository_ctx.path(label)
    repository_ctx.watch(path)
    return path

def write_file(repository_ctx, name, text):
    """Bazel 7 would encode the bytes of non-ASCII letters a second time."""
    repository_ctx.file(name, text, executable = False, legacy_utf8 = False)

def run_tool(repository_ctx, python, module, arguments = [], pinned_packages = False, imports = [], watch = True):
    """Runs a Python tool of ours in the repository's folder, or fails with its message.

    Args:
      repository_ctx: the calling rule's context.
      python: the interpreter's path.
      module: its path from rules/private, such as "pypi/read_lock".
      arguments: strings and paths.
      pinned_packages: whether it imports the packages of third_party/locks/tools.txt.
      imports: the other modules of ours that its result depends on, named likewise.
      watch: whether an edit to these modules makes Bazel fetch the repository again.

    Returns:
      What it printed.
    """
    private = repository_ctx.path(_PRIVATE).dirname
    for name in [module] + imports if watch else []:
        repository_ctx.watch(private.get_child(name + ".py"))
    folders = " ".join([name.partition("/")[0] for name in [module] + imports] + ["common"])
    site = watched_path(repository_ctx, Label("@pytorch_tools//:lock.txt")).dirname.get_child("site") if pinned_packages else ""
    result = repository_ctx.execute(
        [python, "-I", "-B", "-X", "utf8", "-c", _START, private, folders, site, module.partition("/")[2]] + arguments,
        timeout = _TIMEOUT_SECONDS,
    )
    if result.return_code:
        fail("\n{}\n({} ran {} in {}, and it exited with {})".format(
            result.stderr.strip(),
            python,
            " ".join([module] + [str(argument) for argument in arguments]),
            repository_ctx.path("."),
            result.return_code,
        ))
    answer = repository_ctx.read("answer", watch = "no")
    repository_ctx.delete("answer")
    return answer

def system_python(repository_ctx):
    return repository_ctx.which("python3") or fail(
        "There is no python3 on PATH. rules_pytorch needs one, 3.10 or later, to fetch its own.",
    )

def python_repository_name(version, processor):
    """That of a pinned Python."""
    return "pytorch_python_" + version.replace(".", "_") + repository_suffix(PROCESSORS[processor].suffix)

def read_python(repository_ctx, stack_version = ""):
    """Describes a Python that runs on this machine.

    Args:
      repository_ctx: the calling rule's context.
      stack_version: that of a pinned Python, or "" for the workspace's own.

    Returns:
      What probe_python.py found, with the interpreter's absolute path as "path".
    """
    name = python_repository_name(stack_version, host_processor(repository_ctx)) if stack_version else "pytorch_python"
    description = repository_ctx.path(Label("@{}//:python.json".format(name)))
    python = json.decode(repository_ctx.read(description))
    return python | {"path": description.dirname.get_child("prefix", python["executable"])}

def environment_python(repository_ctx):
    """Returns the python of the user's whole environment, or None if there is none.

    Args:
      repository_ctx: the context of a rule with an `environment` attribute.
    """
    name = repository_ctx.getenv("PYTORCH_PYTHON") or repository_ctx.attr.environment
    return find_program(repository_ctx, name, "`environment` or PYTORCH_PYTHON") if name else None

def find_program(repository_ctx, name, source):
    """Resolves a label, a path (relative to the workspace) or a name on PATH.

    Args:
      repository_ctx: the calling rule's context.
      name: what the user wrote.
      source: where they wrote it, for the error.

    Returns:
      The program's path.
    """
    if name.startswith("@"):
        program = repository_ctx.path(Label(name))
    elif "/" in name:
        program = repository_ctx.workspace_root.get_child(name)
    else:
        program = repository_ctx.which(name)
    if not program or not program.exists or program.is_dir:
        fail("{} names {}, which is not a file. Name the python program itself.".format(source, name))
    repository_ctx.watch(program)
    return program
