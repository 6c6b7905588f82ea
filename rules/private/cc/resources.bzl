"""Estimates of the memory and cores that a compiler takes, by which Bazel limits how many run."""

# In MB: without torch's headers, and with them.
_USUAL_MEMORY = {"assembly": (250, 250), "c": (250, 250), "c++": (500, 2000), "device": (1000, 3000)}
_FILES_OF_A_FOLDER_AT_ONCE = 4

def declared_memory(ctx):
    """Reads `compile_memory`.

    Args:
      ctx: the rule's context.

    Returns:
      MB by File.
    """
    memory = {}
    sources = {file: None for file in ctx.files.srcs}
    for target, text in ctx.attr.compile_memory.items():
        if not text.endswith("GB") or not text[:-2].isdigit() or not int(text[:-2]):
            fail("compile_memory: {} is not an amount. Write whole gigabytes, such as \"8GB\".".format(repr(text)))
        for file in target[DefaultInfo].files.to_list():
            if file not in sources:
                fail("compile_memory names {}, which is not in `srcs`.".format(file.short_path))
            memory[file] = int(text[:-2]) * 1024
    return memory

def nvcc_threads(command):
    """Reads the option --threads.

    Args:
      command: nvcc's. Its `--threads 0` stands for every core.

    Returns:
      How many architectures nvcc compiles at once.
    """
    architectures = len({flag.partition(",")[0]: None for flag in command if flag.startswith("-gencode")})
    words = " ".join(command).replace(" --threads", " -t").replace(" -t=", " -t").replace(" -t ", " -t").split(" ")
    asked = [int(word[2:]) for word in words if word.startswith("-t") and word[2:].isdigit()]
    return max(1, min(asked[-1] or architectures, architectures)) if asked else 1

def compile_resources(unit, uses_torch, threads):
    """Returns a struct of the `cores` and the `memory` of one compiler, and how many `jobs` run at once."""
    return struct(
        cores = threads,
        jobs = _FILES_OF_A_FOLDER_AT_ONCE if unit.source.is_directory else 1,
        memory = unit.memory or _USUAL_MEMORY[unit.language][int(uses_torch)] * threads,
    )

def resource_set(resources):
    """Bazel calls this with the system's name and a number, and takes no closure. A dict's `get` fits."""
    return {"linux": {"cpu": resources.cores * resources.jobs, "memory": resources.memory * resources.jobs}}.get
