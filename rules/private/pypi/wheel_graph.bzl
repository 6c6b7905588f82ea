"""Follows wheels' requirements from one repository to the next.

Wheels may require each other in a cycle, which targets cannot, and no wheel knows more than its own
requirements. So a wheel has a target for each of a few sweeps through the alphabet. Even sweeps
follow requirements to later names and odd ones to earlier names, so none has a cycle. A requirement
that points the other way leads into the next sweep.
"""

# A chain of requirements takes at most one for each link, and most take far fewer.
_LAST_SWEEP = 20

ReachInfo = provider(
    "The wheels that a target leads to.",
    fields = {
        "files": "depset of File: theirs.",
        "left_out": "depset of str: requirements that the last sweep could not follow.",
        "reached": "depset of str: the requirements that are met, each as NAME or NAME[EXTRA].",
        "runfiles": "runfiles: those files, where pip would install them.",
    },
)

def _reach_impl(ctx):
    infos = [target[ReachInfo] for target in ctx.attr.needs]
    return [ReachInfo(
        files = depset(transitive = [info.files for info in infos]),
        left_out = depset(ctx.attr.left_out, transitive = [info.left_out for info in infos]),
        reached = depset([ctx.attr.requirement], transitive = [info.reached for info in infos]),
        runfiles = ctx.runfiles().merge_all([info.runfiles for info in infos]),
    )]

_reach = rule(
    implementation = _reach_impl,
    attrs = {
        "left_out": attr.string_list(),
        "needs": attr.label_list(providers = [ReachInfo]),
        "requirement": attr.string(),
    },
)

def _stem(requirement, key):
    extra = requirement.rstrip("]").partition("[")[2]
    return key + ("." + extra if extra else "") + "+"

def _label_stem(asker, requirement, key, slots):
    """An extra's targets lie with the wheel that asks for it: the other may have no such extra."""
    name, has_extra, _ = requirement.partition("[")
    package = "@{}//extras/{}".format(slots[asker], name) if has_extra else "@{}//".format(slots[name])
    return package + ":" + _stem(requirement, key)

# buildifier: disable=unnamed-macro
def reach_targets(requirement, needs, key, slots, own = []):
    """Declares a target with ReachInfo for each sweep.

    Args:
      requirement: NAME or NAME[EXTRA].
      needs: what that requires, in the same form.
      key: the lock's.
      slots: the lock, as {distribution: slot}.
      own: the targets that it has besides.

    Returns:
      The name of the first.
    """

    # As with pip's --no-deps, what the lock leaves out stays out.
    pinned = [each for each in needs if each.partition("[")[0] in slots and each != requirement]
    labels = {each: _label_stem(requirement.partition("[")[0], each, key, slots) for each in pinned}
    later_and_earlier = [each for each in pinned if each > requirement], [each for each in pinned if each < requirement]
    stem = _stem(requirement, key)
    for sweep in range(_LAST_SWEEP + 1):
        ahead, behind = later_and_earlier[sweep % 2], later_and_earlier[1 - sweep % 2]
        is_last = sweep == _LAST_SWEEP
        _reach(
            name = stem + str(sweep),
            left_out = behind if is_last else [],
            needs = own + [labels[each] + str(sweep) for each in ahead] + [labels[each] + str(sweep + 1) for each in behind if not is_last],
            requirement = requirement,
            visibility = ["//visibility:public"],
        )
    return stem + "0"

def extra_targets(name, extras, needs_by_slot, locks):
    """Declares the targets of the extras that this repository's wheel asks of a distribution.

    Args:
      name: that distribution.
      extras: their names. As for pip, one that it does not have adds nothing.
      needs_by_slot: for each of its wheels, what each extra requires.
      locks: {lock_key: {distribution: slot}}.
    """
    for key, slots in locks.items():
        for extra in extras if name in slots else []:
            reach_targets("{}[{}]".format(name, extra), needs_by_slot[slots[name]].get(extra, []), key, slots)
