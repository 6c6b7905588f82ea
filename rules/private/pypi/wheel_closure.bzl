"""Under Bzlmod, a repository that lists all the wheels that one wheel of a lock needs.

Reading a wheel's needs.bzl makes Bazel fetch it, so this follows chains of any length, and cycles.
But it fetches one wheel at a time. The targets of wheel_graph.bzl fetch them in parallel meanwhile.
"""

load(":wheel_graph.bzl", "implied_needs", "lock_problem")

_BUILD = """\
load("@rules_pytorch_host//:reach_of_wheels.bzl", "reach_of_wheels")

reach_of_wheels(name = "all", key = {key}, problem = {problem}, repositories = {repositories})
"""

_NO_LIMIT = 1 << 30  # Starlark has no `while`.

def _wheel_closure_impl(repository_ctx):
    key = repository_ctx.attr.key
    lock = json.decode(repository_ctx.read(Label("@pytorch//:locks/{}.json".format(key))))
    repositories = lock["repositories"]
    queue, seen, needs_of, problem = [repository_ctx.attr.distribution], {}, {}, ""
    for index in range(_NO_LIMIT):
        if index == len(queue):
            break
        name, _, extra = queue[index].rstrip("]").partition("[")
        if name not in needs_of:
            needs_of[name] = json.decode(repository_ctx.read(Label(repositories[name] + "//:needs.bzl")).partition("=")[2])
        needs = needs_of[name].get(extra, []) + implied_needs(queue[index], repositories)
        problem = problem or lock_problem(queue[index], needs, key, repositories, lock["left_out"])
        for each in needs:
            if each not in seen and each.partition("[")[0] in repositories:
                seen[each] = None
                queue.append(each)
    needed = [repositories[name] for name in needs_of]
    repository_ctx.file("BUILD.bazel", _BUILD.format(key = repr(key), problem = repr(problem), repositories = needed))

wheel_closure = repository_rule(
    implementation = _wheel_closure_impl,
    attrs = {"distribution": attr.string(), "key": attr.string(doc = "The lock's.")},
)
