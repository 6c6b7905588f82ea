"""Translates CUDA sources to HIP, with the configured torch's own tables."""

load(":step.bzl", "run_step")

_PACKAGE = "torch/utils/hipify/"

def _declare_copy(ctx, file, folder):
    declare = ctx.actions.declare_directory if file.is_directory else ctx.actions.declare_file
    return declare(folder + "/" + file.path.removeprefix(file.root.path + "/"))

def hipify(ctx, torch, files, folder):
    """Copies files into a folder, translated, with the same names and layout.

    Args:
      ctx: the rule's context.
      torch: a LibtorchInfo, or None.
      files: sources and headers.
      folder: where the copies go, in the package.

    Returns:
      A struct of `files`, the copy of each File; `root`, the folder's path; and `steps`.
    """
    if not torch:
        fail("Translating .cu files for ROCm needs torch's hipify. Remove `uses_torch = False`, or write .hip files.")
    copies = {file: _declare_copy(ctx, file, folder) for file in files}
    root = "/".join([part for part in (ctx.bin_dir.path, ctx.label.workspace_root, ctx.label.package, folder) if part])
    if not copies:
        return struct(files = {}, root = root, steps = [])
    step = run_step(
        ctx,
        "hipify_sources",
        [torch.files[_PACKAGE + "__init__.py"].dirname] + [each.path for pair in copies.items() for each in pair],
        inputs = copies.keys(),
        message = "Translating %{label} to HIP",
        mnemonic = "Hipify",
        other_inputs = [depset([file for path, file in torch.files.items() if path.startswith(_PACKAGE)])],
        outputs = copies.values(),
    )
    return struct(files = copies, root = root, steps = [step])
