"""Turns a payload into a static archive."""

# ld names the symbols after the path that it is given, so it runs in the file's own folder.
# The toolchain's paths may be relative.
_COMMAND = """
root=$$PWD
tool() {{ case $$1 in /*) echo "$$1" ;; */*) echo "$$root/$$1" ;; *) echo "$$1" ;; esac; }}
work=$$(mktemp -d)
trap 'rm -rf "$$work"' EXIT
ln -s "$$root/"$< "$$work/{stem}"
cd "$$work"
"$$(tool '$(LD)')" -m elf_x86_64 -r -b binary -z noexecstack -o payload.o {stem}
"$$(tool '$(OBJCOPY)')" --strip-symbol=_binary_{stem}_size --set-section-alignment .data=4096 \\
    {move} payload.o {member}
"$$(tool '$(AR)')" rcsD "$$root/"$@ {member}
"""

# Without `alloc` the section would never be mapped.
_MOVE = "--rename-section .data={},alloc,load,readonly,data,contents"

def payload_archive(name, payload, archive, variant, **kwargs):
    native.genrule(
        name = name,
        srcs = [payload],
        outs = [archive],
        cmd = _COMMAND.format(
            member = "embedded_interpreter_{}.o".format(variant.name),
            move = _MOVE.format(variant.section) if variant.section else "",
            stem = variant.stem,
        ),
        toolchains = [Label("@bazel_tools//tools/cpp:current_cc_toolchain")],
        **kwargs
    )
