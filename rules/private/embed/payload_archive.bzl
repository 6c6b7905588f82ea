"""Turns a payload into a static archive."""

load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")
load("//rules/private/common:processors.bzl", "PROCESSORS")
load("//rules/private/common:shell.bzl", "quote")
load("//rules/private/common:target_processor.bzl", "PROCESSOR_ATTRIBUTE", "target_processor")
load("//rules/private/toolchain:binutils.bzl", "binutil")

# ld names the symbols after the path that it is given, so it runs in the file's own folder.
_COMMAND = """
root=$$PWD
work=$$(mktemp -d)
trap 'rm -rf "$$work"' EXIT
ln -s $(PAYLOAD) "$$work/{stem}"
cd "$$work"
$(LD) -m $(EMULATION) -r -b binary -z noexecstack -o payload.o {stem}
$(OBJCOPY) --strip-symbol=_binary_{stem}_size --set-section-alignment .data=4096 \\
    {move} payload.o {member}
$(AR) rcsD $(ARCHIVE) {member}
"""

# Without `alloc` the section would never be mapped.
_MOVE = "--rename-section .data={},alloc,load,readonly,data,contents"

def _shell_word(path):
    word = ('"$root"/' if path.find("/") > 0 else "") + quote(path)

    # Bazel expands a variable's value again.
    return word.replace("$", "$$")

def _command_variables_impl(ctx):
    folders = [ctx.genfiles_dir.path, ctx.label.workspace_root, ctx.label.package, ctx.attr.archive]
    paths = {name.upper(): binutil(ctx, name) for name in ("ar", "ld", "objcopy")}
    paths |= {"ARCHIVE": "/".join([each for each in folders if each]), "PAYLOAD": ctx.file.payload.path}
    return [
        DefaultInfo(files = find_cc_toolchain(ctx).all_files),
        platform_common.TemplateVariableInfo({name: _shell_word(path) for name, path in paths.items()} | {"EMULATION": PROCESSORS[target_processor(ctx)].ld_emulation}),
    ]

_command_variables = rule(
    implementation = _command_variables_impl,
    doc = "The paths of _COMMAND, quoted, which $< and $@ are not. Its files are the toolchain's.",
    attrs = PROCESSOR_ATTRIBUTE | {"archive": attr.string(), "payload": attr.label(allow_single_file = True)},
    fragments = ["cpp"],
    toolchains = use_cc_toolchain(),
)

def payload_archive(name, payload, archive, variant, **kwargs):
    _command_variables(name = name + ".variables", archive = archive, payload = payload, **kwargs)
    native.genrule(
        name = name,
        srcs = [payload, name + ".variables"],
        outs = [archive],
        cmd = _COMMAND.format(
            member = "embedded_interpreter_{}.o".format(variant.name),
            move = _MOVE.format(variant.section) if variant.section else "",
            stem = variant.stem,
        ),
        toolchains = [name + ".variables"],
        **kwargs
    )
