"""@pytorch_python: the CPython that is embedded, and that runs our tools."""

load("//rules/private/common:flags.bzl", "fail_choice")
load("//rules/private/common:processors.bzl", "PROCESSORS", "host_processor")
load("//rules/private/common:repository_tool.bzl", "environment_python", "find_program", "read_python", "run_tool", "write_file")
load("//rules/private/common:supported.bzl", "is_supported_host", "write_skipped_targets")
load("//rules/private/pypi:conda.bzl", "install_conda_lock")

DEFAULT_PYTHON_VERSION = "3.11"
PYTHON_VERSIONS = ["3.11", "3.12", "3.13", "3.14"]

_BUILD = """\
load("@rules_pytorch_host//:python_targets.bzl", "python_targets")

python_targets(name = "python", description = {description})
"""

def _install_pinned(repository_ctx, version, processor):
    install_conda_lock(repository_ctx, Label("//third_party:conda/python-{}{}.lock".format(version, PROCESSORS[processor].suffix)))
    if processor == host_processor(repository_ctx):
        python = repository_ctx.path("prefix/bin/python" + version)
    else:
        # One of the same version that runs here compiles its modules.
        python = read_python(repository_ctx, "" if read_python(repository_ctx)["version"] == version else version)["path"]
    run_tool(repository_ctx, python, "python/probe_pinned", pinned_packages = True, imports = ["python/bytecode", "python/probe_python"])

def _python_repository_impl(repository_ctx):
    version = repository_ctx.attr.python_version
    if version and version not in PYTHON_VERSIONS:
        fail_choice("python_version", version, PYTHON_VERSIONS)
    if not is_supported_host(repository_ctx):
        write_skipped_targets(repository_ctx, ["headers", "own_headers", "own_python", "python"])
        return
    processor = repository_ctx.attr.processor or host_processor(repository_ctx)
    environment = None if repository_ctx.attr.processor else environment_python(repository_ctx)
    if environment:
        run_tool(repository_ctx, environment, "python/probe_python")
    elif repository_ctx.attr.interpreter:
        python = find_program(repository_ctx, repository_ctx.attr.interpreter, "`interpreter`")
        run_tool(repository_ctx, python, "python/probe_python", ["--version=" + version])
    else:
        _install_pinned(repository_ctx, version or DEFAULT_PYTHON_VERSION, processor)

    description = json.decode(repository_ctx.read("python.json"))
    description |= {"environment": str(environment or ""), "processor": processor}
    write_file(repository_ctx, "BUILD.bazel", _BUILD.format(description = repr(description)))

python_repository = repository_rule(
    implementation = _python_repository_impl,
    attrs = {
        "environment": attr.string(),
        "interpreter": attr.string(),
        "processor": attr.string(doc = "Makes it the pinned one for that processor, even under PYTORCH_PYTHON."),
        "python_version": attr.string(),
    },
)
