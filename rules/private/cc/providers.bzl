"""What the extension rules tell each other."""

TorchExtensionInfo = provider(
    "Native Python modules.",
    fields = {
        "modules": "dict: the shared library of each module, by its absolute name.",
        "problem": "str: why it has no variant in this configuration, or empty.",
        "stubs": "dict: the .pyi of each module that has one, by the same name.",
    },
)

TorchLibraryInfo = provider(
    "C++ and device code, built once for each variant.",
    fields = {
        "accelerated": "bool: whether it, or a dependency, has code for the configured accelerator.",
        "relocatable_objects": "depset of File: the CUDA objects that still need a device link.",
        "variants": "dict: CcInfo by variant, without torch and the accelerator's runtime.",
    },
)

TorchAcceleratorInfo = provider(
    "A compiler for device code, with its headers and libraries.",
    fields = {
        "cc_info": "CcInfo: what every source of the variant sees, and what it links.",
        "compiler": "str: the program's path.",
        "compiler_runfiles": "runfiles: those of the compiler.",
        "copts": "list of str: the compiler's flags.",
        "cuda_major": "str: the major version that nvcc must have, or empty.",
        "device_runtime": "list of File: libcudadevrt.a, for relocatable device code.",
        "env": "dict: the compiler's environment.",
        "files": "depset of File: all that the compiler needs to run.",
        "kind": "str: nvcc, hipcc, vendor, or none for the CPU.",
        "no_architecture": "str: why the flag leaves the target no architecture, or empty.",
        "problem": "str: why the compiler cannot run, or empty.",
        "runfiles": "runfiles: what the variant needs at run time.",
        "suffixes": "list of str: those of the sources that it compiles, such as .cu.",
        "tools": "list of FilesToRunProvider: the compiler, if it is a target.",
    },
)

BuildStepsInfo = provider(
    "The commands behind a target, for compile_commands.json and ninja.",
    fields = {"steps": "depset of the structs that step.bzl returns."},
)

PrecompiledHeaderInfo = provider(
    "A precompiled header.",
    fields = {
        "compiled": "File: the compiled header. It lies beside `header`.",
        "copts": "list of str: flags that its users must have too.",
        "header": "File: what to pass to -include.",
        "included": "list of str: the headers that it holds, as in an #include.",
        "inputs": "list of File: those that `copts` name.",
        "settings": "dict: the attributes on which it and its users must agree.",
    },
)
