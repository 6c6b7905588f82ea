"""The ROCm toolkit of this machine."""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common")
load("//rules/private/cc:libtorch.bzl", "linking")
load(":device_compiler.bzl", "device_compiler_providers")

_NO_HIPCC = ("hipcc was not found in ROCM_PATH, /opt/rocm or /usr. Install ROCm, and name its folder " +
             "with `rocm_toolkit` or --repo_env=PYTORCH_ROCM_TOOLKIT=PATH.")

def _rocm_toolkit_impl(ctx):
    folder = ctx.attr.folder
    headers = [file for file in ctx.files.local_files if "/rocm/include/" in file.path]
    search = [] if folder == "/usr" else ["-L{}/lib".format(folder), "-Xlinker", "-rpath", "-Xlinker", folder + "/lib"]
    runtime = cc_common.create_linker_input(owner = ctx.label, user_link_flags = search + ["-lamdhip64"])
    return device_compiler_providers(
        ctx,
        "hipcc",
        cc_info = CcInfo(
            compilation_context = cc_common.create_compilation_context(
                defines = depset(["__HIP_PLATFORM_AMD__=1"]),
                headers = depset(headers),
                system_includes = depset([ctx.label.workspace_root + "/rocm/include"] if headers else []),
            ),
            linking_context = linking([runtime]).linking_context,
        ),
        # By its real path, because it finds the rest of ROCm from there.
        compiler = folder + "/bin/hipcc",
        env = {"HIP_PLATFORM": "amd"},
        files = depset([file for file in ctx.files.local_files if file.basename == "hipcc"]),
        problem = "" if folder else _NO_HIPCC,
        suffixes = [".cu", ".hip"],
    )

rocm_toolkit = rule(
    implementation = _rocm_toolkit_impl,
    attrs = {
        "folder": attr.string(),
        "local_files": attr.label_list(allow_files = True),
    },
)
