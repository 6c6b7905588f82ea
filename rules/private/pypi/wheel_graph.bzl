"""Follows wheels' requirements from one repository to the next.

Wheels may require each other in a cycle, which targets cannot, and no wheel knows more than its own
requirements. So a wheel has a target for each of a few sweeps through the alphabet. Even sweeps
follow requirements to later names and odd ones to earlier names, so none has a cycle. A requirement
that points the other way leads into the next sweep.

What the last sweep has not reached, wheel_closure.bzl finds under Bzlmod. A WORKSPACE refuses it.
"""

# A chain of requirements takes at most one for each link, and most take far fewer.
_LAST_SWEEP = 20

ReachInfo = provider(
    "The wheels that a target leads to.",
    fields = {
        "files": "depset of File: theirs.",
        "cut_off": "depset of str: requirements that the last sweep could not follow.",
        "reached": "depset of str: the requirements that are met, each as NAME or NAME[EXTRA].",
        "runfiles": "runfiles: those files, where pip would install them.",
    },
)

def _reach_impl(ctx):
    if ctx.attr.problem:
        fail(ctx.attr.problem)
    infos = [target[ReachInfo] for target in ctx.attr.needs]
    return [ReachInfo(
        files = depset(transitive = [info.files for info in infos]),
        cut_off = depset(ctx.attr.cut_off, transitive = [info.cut_off for info in infos]),
        reached = depset([ctx.attr.requirement], transitive = [info.reached for info in infos]),
        runfiles = ctx.runfiles().merge_all([info.runfiles for info in infos]),
    )]

_reach = rule(
    implementation = _reach_impl,
    attrs = {
        "cut_off": attr.string_list(),
        "needs": attr.label_list(providers = [ReachInfo]),
        "problem": attr.string(),
        "requirement": attr.string(),
    },
)

def _stem(requirement, key):
    extra = requirement.rstrip("]").partition("[")[2]
    return key + ("." + extra if extra else "") + "+"

def _label_stem(asker, requirement, key, repositories):
    """An extra's targets lie with the wheel that asks for it: the other may have no such extra."""
    name, has_extra, _ = requirement.partition("[")
    package = "{}//extras/{}".format(repositories[asker], name) if has_extra else "{}//".format(repositories[name])
    return package + ":" + _stem(requirement, key)

def closure_name(key, distribution):
    """Returns the name of a repository of wheel_closure.bzl."""
    return "needs_{}_{}".format(distribution, key.replace("~", "_"))

def implied_needs(requirement, repositories):
    """torch imports numpy if it can, and warns if it cannot."""
    return ["numpy"] if requirement == "torch" and "numpy" in repositories else []

def lock_problem(requirement, needs, key, repositories, left_out):
    """Returns why the lock will not do for a requirement, or "". The arguments are as for reach_targets."""
    missing = [each for each in needs if "[" not in each and each not in repositories and each not in left_out]
    return "" if not missing else ("{0} requires {1}, which the \"{2}\" lock does not pin. Update the lock (pip-compile needs --allow-unsafe " +
                                   "for setuptools). To do without it, add the line: {3} ; sys_platform == \"never\"").format(requirement, ", ".join(missing), key, missing[0])

# buildifier: disable=unnamed-macro
def reach_targets(requirement, needs, key, repositories, left_out, own = []):
    """Declares a target with ReachInfo for each sweep.

    Args:
      requirement: NAME or NAME[EXTRA].
      needs: what that requires, in the same form.
      key: the lock's.
      repositories: the lock, as {distribution: repository}.
      left_out: the distributions that the lock does without on purpose.
      own: the targets that it has besides.

    Returns:
      The name of the first.
    """
    problem = lock_problem(requirement, needs, key, repositories, left_out)
    pinned = [each for each in depset(needs + implied_needs(requirement, repositories)).to_list() if each.partition("[")[0] in repositories and each != requirement]
    labels = {each: _label_stem(requirement.partition("[")[0], each, key, repositories) for each in pinned}
    later_and_earlier = [each for each in pinned if each > requirement], [each for each in pinned if each < requirement]
    stem = _stem(requirement, key)
    for sweep in range(_LAST_SWEEP + 1):
        ahead, behind = later_and_earlier[sweep % 2], later_and_earlier[1 - sweep % 2]
        is_last = sweep == _LAST_SWEEP
        _reach(
            name = stem + str(sweep),
            cut_off = behind if is_last else [],
            needs = own + [labels[each] + str(sweep) for each in ahead] + [labels[each] + str(sweep + 1) for each in behind if not is_last],
            problem = problem,
            requirement = requirement,
            visibility = ["//visibility:public"],
        )
    return stem + "0"

def reach_of_wheels(name, key, problem, repositories):
    """Declares a target with the ReachInfo of exactly these repositories' wheels."""
    _reach(name = name, needs = ["{}//:{}+files".format(each, key) for each in repositories], problem = problem, visibility = ["//visibility:public"])

def extra_targets(name, extras, needs_by_repository, locks, left_out):
    """Declares the targets of the extras that this repository's wheel asks of a distribution.

    Args:
      name: that distribution.
      extras: their names. As for pip, one that it does not have adds nothing.
      needs_by_repository: for each of its wheels, what each extra requires.
      locks: {lock_key: {distribution: repository}}.
      left_out: {lock_key: the distributions that it does without on purpose}.
    """
    for key, repositories in locks.items():
        for extra in extras if name in repositories else []:
            reach_targets("{}[{}]".format(name, extra), needs_by_repository[repositories[name]].get(extra, []), key, repositories, left_out[key])
