"""nvcc splits its arguments at commas, and hands them to a shell. This keeps them as they are.

The host compiler does all of nvcc's preprocessing. So a define or a folder that nvcc would damage
goes in a file, from which that compiler reads it.
"""

load(":settings.bzl", "keeping_asserts")

_SHELL_SYNTAX = "$`;&|<>()'\n"

# The host compiler's option for each spelling of nvcc's.
_PREPROCESSOR_OPTIONS = {
    "--define-macro": "-D",
    "--include-path": "-I",
    "--pre-include": "-include",
    "--system-include": "-isystem",
    "-D": "-D",
    "-I": "-I",
    "-include": "-include",
    "-isystem": "-isystem",
}
_HOST_OPTIONS = ["--compiler-options", "-Xcompiler"]
_OPTIONS = _PREPROCESSOR_OPTIONS.keys() + _HOST_OPTIONS

def _has_any(text, characters):
    return any([each in text for each in characters.elems()])

def _option_and_value(words):
    """Returns None and the first word, unless that starts one of _OPTIONS."""
    option, _, value = words[0].partition("=")
    if len(words) == 2:
        return words
    if option in _OPTIONS:
        return option, value
    return (words[0][:2], words[0][2:]) if words[0][:2] in _OPTIONS else (None, words[0])

def _is_plain(value):
    return all([each.isalnum() or each in "_=-+./~@:" for each in value.elems()])

def _divide(flags):
    """Returns the flags that nvcc can take, and those for the host compiler."""
    groups = []
    for flag in flags:
        if groups and len(groups[-1]) == 1 and groups[-1][0] in _OPTIONS:
            groups[-1].append(flag)
        else:
            groups.append([flag])
    own, host = [], []
    for words in groups:
        option, value = _option_and_value(words)
        if option in _PREPROCESSOR_OPTIONS and not _is_plain(value):
            host += [_PREPROCESSOR_OPTIONS[option], value]
        elif option in _HOST_OPTIONS and _has_any(value, _SHELL_SYNTAX + '"\\'):
            # Not a list, such as -Wall,-Wextra.
            host.append(value)
        elif _has_any(value, _SHELL_SYNTAX):
            fail("cuda_copts: nvcc would hand {} to a shell. Write it without any of {}.".format(repr(value), " ".join(_SHELL_SYNTAX.strip().elems())))
        else:
            own += words
    return own, host

def nvcc_command(ctx, settings, nvcc, flags, host_flags, files):
    """Prepares one run of nvcc.

    Args:
      ctx: the rule's context.
      settings: from compiler_settings.
      nvcc: its path.
      flags: nvcc's.
      host_flags: those for the host compiler, after the toolchain's.
      files: its inputs, and last its output.

    Returns:
      A struct of the `command` without its files, and the `host_flags` File that it reads.
    """
    for file in files:
        if _has_any(file.path, '$`",'):
            fail("nvcc cannot take the path {}. Rename what has a comma, $, ` or \" in its name.".format(file.short_path))
    own, moved = _divide(flags)
    host_flags = [flag for flag in keeping_asserts(ctx, settings.cxx.flags) if not flag.startswith("-std=")] + host_flags + moved
    file = ctx.actions.declare_file(files[-1].basename + ".host_flags", sibling = files[-1])
    ctx.actions.write(file, "".join(['"{}"\n'.format(flag.replace("\\", "\\\\").replace('"', '\\"')) for flag in host_flags]))
    reference = "@" + file.path if _is_plain(file.path) else '"@{}"'.format(file.path)
    return struct(command = [nvcc, "-ccbin", settings.cxx.compiler, "-Xcompiler", reference] + own, host_flags = file)
