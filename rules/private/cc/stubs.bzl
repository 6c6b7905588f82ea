"""`stubs`: a .pyi beside a module."""

load("@rules_pytorch_host//:host.bzl", "HOST_PROCESSOR")
load("//rules/private/common:target_processor.bzl", "target_processor")

STUB_ATTRIBUTES = {
    "stub_generator": attr.label(),
    # It imports the module, so it needs the Python and the torch that the module is for.
    "stub_writer": attr.label(executable = True, cfg = "target"),
    "stubs": attr.bool(),
}

def stub_tools(stubs):
    """Returns the tools' attributes, so that only a target that may have `stubs` fetches them."""
    return {"stub_generator": Label("@pytorch_stubgen//:site"), "stub_writer": Label("//rules/private/stubs:write_stubs")} if stubs else {}

def write_stub(ctx, name, library, cc_info, shared_libraries):
    """Declares the action. The rule needs STUB_ATTRIBUTES.

    Args:
      ctx: the context of a torch_extension.
      name: the module's absolute name.
      library: its file.
      cc_info: that of its dependencies. @pytorch//:nanobind has its generator among its headers.
      shared_libraries: those that it needs besides torch's.

    Returns:
      The .pyi.
    """
    if target_processor(ctx) != HOST_PROCESSOR:
        fail(("`stubs` imports the module, and one for {} cannot be imported on this machine. Write " +
              'stubs = select({{"@rules_pytorch//rules/platforms:is_{}": True, "//conditions:default": False}}).').format(target_processor(ctx), HOST_PROCESSOR))
    output = ctx.actions.declare_file(name.rpartition(".")[2] + ".pyi", sibling = library)
    of_nanobind = [file for file in cc_info.compilation_context.headers.to_list() if file.path.endswith("/nanobind/stubgen.py")]
    files = of_nanobind or ctx.files.stub_generator
    generator = of_nanobind or [file for file in files if file.path.endswith("/pybind11_stubgen/__init__.py")]
    ctx.actions.run(
        executable = ctx.executable.stub_writer,
        arguments = [generator[0].path, name, library.path, output.path],
        env = {"LD_LIBRARY_PATH": ":".join([file.dirname for file in shared_libraries]), "PYTHONHASHSEED": "0"},
        inputs = [library] + files + shared_libraries,
        mnemonic = "TorchStubs",
        outputs = [output],
        progress_message = "Writing the stubs of " + name,
    )
    return output
