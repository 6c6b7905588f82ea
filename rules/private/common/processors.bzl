"""All that differs between processors. It loads nothing, so repository rules can use it too."""

PROCESSORS = {
    "aarch64": struct(
        cc_cpu = "aarch64",
        cpu_isas = ["baseline", "native"],
        # The pinned compilers for it, by the processor that they run on. Each names a conda lock
        # and a repository.
        compilers = {"aarch64": "-aarch64", "x86_64": "-aarch64-cross"},
        java_name = "aarch64",
        ld_emulation = "aarch64linux",
        # The lock of a libstdc++ as old as manylinux_2_28 allows. Without one, a newer one stands in.
        old_libstdcxx = None,
        # What the names of its locks and repositories end in.
        suffix = "-aarch64",
    ),
    "x86_64": struct(
        cc_cpu = "k8",
        cpu_isas = ["baseline", "avx2", "avx512", "native"],
        compilers = {"x86_64": ""},
        java_name = "amd64",
        ld_emulation = "elf_x86_64",
        old_libstdcxx = "manylinux-libstdcxx",
        suffix = "",
    ),
}

def host_processor(repository_ctx):
    """Returns "" on a machine where the rules cannot run."""
    os = repository_ctx.os
    found = [name for name, each in PROCESSORS.items() if os.name == "linux" and os.arch in (name, each.java_name)]
    return found[0] if found else ""

def by_processor(choices, default):
    """Returns a select. `choices` has the values for some processors, by name."""
    return select({Label("//rules/platforms:is_" + name): value for name, value in choices.items()} | {"//conditions:default": default})

def lock_name(accelerator, processor):
    """Returns a key of `locks`, such as "cuda-aarch64"."""
    return accelerator + PROCESSORS[processor].suffix

def lock_names(accelerators):
    return [lock_name(accelerator, processor) for accelerator in accelerators for processor in sorted(PROCESSORS, reverse = True)]

def processor_of_lock(name):
    """Undoes lock_name. The name may have a stack's before it."""
    return name.rpartition("~")[2].partition("-")[2] or "x86_64"

def repository_suffix(suffix):
    return suffix.replace("-", "_")
