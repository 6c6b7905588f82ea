"""pypi_archive: a project's sources, from the index that pip is configured with."""

load("//rules/private/common:repository_tool.bzl", "run_tool", "system_python", "write_file")

def _pypi_archive_impl(repository_ctx):
    attr = repository_ctx.attr
    if bool(attr.build_file) == bool(attr.build_file_content):
        fail("pypi_archive {} needs either `build_file` or `build_file_content`.".format(attr.name))
    repository_ctx.report_progress("Fetching the sources of {} {}".format(attr.distribution, attr.version))
    arguments = [attr.distribution, attr.version, attr.sha256]
    archive = json.decode(run_tool(repository_ctx, system_python(repository_ctx), "pypi/fetch_source", arguments, pinned_packages = True))
    repository_ctx.extract(archive["file"], stripPrefix = archive["top_folder"])
    repository_ctx.delete(archive["file"])
    for patch in attr.patches:
        repository_ctx.patch(patch, strip = attr.patch_strip)
    content = repository_ctx.read(attr.build_file) if attr.build_file else attr.build_file_content
    write_file(repository_ctx, "BUILD.bazel", content)

pypi_archive = repository_rule(
    implementation = _pypi_archive_impl,
    doc = "Fetches a source archive, pinned by name, version and hash. Its setup.py never runs.",
    attrs = {
        "build_file": attr.label(doc = "The repository's BUILD file."),
        "build_file_content": attr.string(doc = "The repository's BUILD file, as text."),
        "distribution": attr.string(mandatory = True, doc = "The project's name in the index."),
        "patch_strip": attr.int(default = 1, doc = "How many leading folders to strip from the paths in `patches`, as with `patch -p`."),
        "patches": attr.label_list(doc = "Unified diffs, applied in order."),
        "sha256": attr.string(mandatory = True, doc = "The archive's hash."),
        "version": attr.string(mandatory = True, doc = "The project's version."),
    },
)
