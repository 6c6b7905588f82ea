"""What a wheel must know of the Python libraries that it is made of, beyond their files."""

load("//rules/private/pypi:wheel_library.bzl", "WheelInfo")

LibrariesInfo = provider(
    "A Python library, with those below it that are no other distribution.",
    fields = {
        "distributions": "depset of struct: the `name` of each distribution that one depends on, and that `user`'s label.",
        "files_with_imports": "depset of File: the own files of those that set `imports`.",
    },
)

_EDGES = ["data", "deps", "ops", "srcs"]
_DistributionInfo = provider("Another distribution.", fields = ["name"])

def _normalised(name):
    return "-".join([part for part in name.lower().replace("_", "-").replace(".", "-").split("-") if part])

def _name_in(requirement):
    return _normalised("".join([each if each.isalnum() or each in "-_." else " " for each in requirement.strip().elems()]).partition(" ")[0])

def merged_libraries(label, targets, files_with_imports = []):
    targets = [target for target in targets if type(target) == "Target"]
    infos = [target[LibrariesInfo] for target in targets if LibrariesInfo in target]
    own = [struct(name = target[_DistributionInfo].name, user = label) for target in targets if _DistributionInfo in target]
    return LibrariesInfo(
        distributions = depset(own, transitive = [info.distributions for info in infos]),
        files_with_imports = depset(files_with_imports, transitive = [info.files_with_imports for info in infos]),
    )

def _libraries_aspect_impl(target, ctx):
    attributes = ctx.rule.attr

    # pip.parse tags its libraries so.
    names = [target[WheelInfo].distribution] if WheelInfo in target else [tag.partition("=")[2] for tag in attributes.tags if tag.startswith("pypi_name=")]
    if names:
        return [_DistributionInfo(name = _normalised(names[0]))]
    edges = [getattr(attributes, name, None) for name in _EDGES]
    own = getattr(ctx.rule.files, "srcs", []) + getattr(ctx.rule.files, "data", []) if getattr(attributes, "imports", None) else []
    return [merged_libraries(target.label, [each for edge in edges if type(edge) in ("dict", "list") for each in edge], own)]

libraries_aspect = aspect(implementation = _libraries_aspect_impl, attr_aspects = _EDGES)

def check_requirements(libraries, requirements):
    """Fails unless the requirements name each distribution that the libraries depend on.

    Args:
      libraries: a LibrariesInfo.
      requirements: strings such as "numpy>=2".
    """
    named = ["torch"] + [_name_in(each) for each in requirements]
    for each in libraries.distributions.to_list():
        if each.name not in named:
            fail(("{} depends on {}, which pip would not install with the wheel. Add \"{}\" to `requires`, " +
                  "or to `extras` if the wheel works without it.").format(each.user, each.name, each.name))
