"""Runfiles as the folder that Bazel would make of them."""

load("//rules/private/common:py_info.bzl", "runfiles_path")

def files_by_place(ctx, runfiles):
    """Returns File by its path from the root of the runfiles. A File may be a whole folder."""
    return (
        {ctx.workspace_name + "/" + link.path: link.target_file for link in runfiles.symlinks.to_list()} |
        {runfiles_path(ctx, file): file for file in runfiles.files.to_list()} |
        {link.path: link.target_file for link in runfiles.root_symlinks.to_list()}
    )

def empty_places(ctx, runfiles):
    """Returns where the empty files are, such as the __init__.py that a py_binary adds."""
    return [
        name.partition("/")[2] if name.startswith(("../", "external/")) else ctx.workspace_name + "/" + name
        for name in runfiles.empty_filenames.to_list()
    ]

def checked_folder(attribute, folder):
    """Returns a folder below the root of an archive, as "" or with a slash at its end."""
    if ".." in folder.split("/"):
        fail("{}: {} leads out of the archive. Write it without \"..\".".format(attribute, repr(folder)))
    return "".join([part + "/" for part in folder.split("/") if part not in ("", ".")])
