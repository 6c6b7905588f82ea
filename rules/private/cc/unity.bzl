"""`unity`: which sources are compiled as one file."""

_HASH_BITS = 32
_SUFFIXES = {"c++": ".cc", "device": ".cu"}

def _hash(source):
    """The same whatever a workspace calls the repository. The factor spreads similar names apart."""
    path = source.short_path
    return hash(path.split("/", 2)[2] if path.startswith("../") else path) * 0x9E3779B1 % (1 << _HASH_BITS)

def _groups(units, size):
    """Halves the units by one more bit of their hashes until each part is small enough.

    A new source therefore changes only the group that it falls into. So does a group's name.

    Returns:
      Lists of units, by name.
    """
    groups, waiting = {}, {"": units}
    for bit in reversed(range(_HASH_BITS)):
        halves = {}
        for name, members in waiting.items():
            if len(members) <= size:
                groups[name] = members
            else:
                for unit in members:
                    halves.setdefault(name + str(_hash(unit.source) >> bit & 1), []).append(unit)
        waiting = halves

    # What is left has equal hashes.
    return groups | {"{}_{}".format(name, start): members[start:start + size] for name, members in waiting.items() for start in range(0, len(members), size)}

def _excluded(ctx):
    if ctx.attr.unity < 0:
        fail("unity is {}. Give the most sources to compile as one, such as 16.".format(ctx.attr.unity))
    sources = {file: None for file in ctx.files.srcs}
    for file in ctx.files.unity_exclude:
        if file not in sources:
            fail("unity_exclude names {}, which is not in `srcs`.".format(file.short_path))
    return {file: None for file in ctx.files.unity_exclude}

def _can_join(unit, toolkit):
    """A source with flags or memory of its own is compiled alone. That includes one under coverage."""
    path = unit.source.path
    is_known = unit.language == "c++" or (unit.language == "device" and toolkit.kind == "nvcc")
    return is_known and not (unit.copts or unit.memory or unit.source.is_directory or '"' in path or "\\" in path)

def with_unity(ctx, toolkit, folder, units):
    """Replaces the units that can be compiled together by one for each group.

    Args:
      ctx: the rule's context.
      toolkit: from find_device_compiler.
      folder: where the objects go, in the package.
      units: as build_variant describes them.

    Returns:
      Such units. A group's `source` is a file that includes the Files in its `grouped`.
    """
    excluded = _excluded(ctx)
    if ctx.attr.unity < 2:
        return units
    joining = [unit for unit in units if unit.listed not in excluded and _can_join(unit, toolkit)]
    replacements = {}
    for language, suffix in _SUFFIXES.items():
        for name, members in _groups([unit for unit in joining if unit.language == language], ctx.attr.unity).items():
            if len(members) < 2:
                continue
            stem = "{}/unity/group{}{}".format(folder, name, suffix)
            source = ctx.actions.declare_file(stem)
            ctx.actions.write(source, "".join(['#include "{}"\n'.format(unit.source.path) for unit in members]))
            fields = {field: getattr(members[0], field) for field in dir(members[0]) if field not in ("to_json", "to_proto")}
            group = struct(**(fields | {"grouped": [unit.source for unit in members], "source": source, "stem": stem}))
            replacements |= {unit.source: [] for unit in members} | {members[0].source: [group]}
    return [each for unit in units for each in replacements.get(unit.source, [unit])]
