"""Finds the CUDA and ROCm toolkits of this machine, and links them into @pytorch."""

def _has(repository_ctx, folder, program):
    path = repository_ctx.workspace_root.get_child(folder, "bin", program)
    repository_ctx.watch(path)
    return path.exists

def _find(repository_ctx, program, setting, usual_folders):
    variable = "PYTORCH_" + setting.upper()
    named = repository_ctx.getenv(variable) or getattr(repository_ctx.attr, setting)
    if named and not _has(repository_ctx, named, program):
        fail("`{}` or {} names {}, which has no bin/{}. Name the toolkit's top folder.".format(setting, variable, named, program))
    for folder in [named] + usual_folders:
        if folder and _has(repository_ctx, folder, program):
            return repository_ctx.workspace_root.get_child(folder)
    return None

def link_cuda_toolkit(repository_ctx, has_nvcc_wheel):
    """Links the toolkit that the user names, or one in a usual place if no wheel brings nvcc.

    Args:
      repository_ctx: the hub's context.
      has_nvcc_wheel: whether the lock or the environment has nvcc.

    Returns:
      The toolkit's folder, or "".
    """
    usual = [] if has_nvcc_wheel else [repository_ctx.getenv("CUDA_HOME"), "/usr/local/cuda"]
    folder = _find(repository_ctx, "nvcc", "cuda_toolkit", usual)
    if not folder:
        return ""
    for part in ["bin", "include", "lib64", "nvvm"]:
        if folder.get_child(part).exists:
            repository_ctx.symlink(folder.get_child(part), "cuda/local/" + part)
    return str(folder)

def link_rocm_toolkit(repository_ctx):
    """Links hipcc and its headers.

    Args:
      repository_ctx: the hub's context.

    Returns:
      The toolkit's folder, or "".
    """
    folder = _find(repository_ctx, "hipcc", "rocm_toolkit", [repository_ctx.getenv("ROCM_PATH"), "/opt/rocm", "/usr"])
    if not folder:
        return ""
    repository_ctx.symlink(folder.get_child("bin", "hipcc"), "rocm/bin/hipcc")

    # Every compiler looks in /usr/include already.
    if str(folder) != "/usr":
        repository_ctx.symlink(folder.get_child("include"), "rocm/include")
    return str(folder)
