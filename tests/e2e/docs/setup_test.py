"""Builds a workspace from the snippets of the guide to workspaces, with no clone of its own."""

from tests.e2e.docs.pages import code_blocks
from tests.e2e.second_bazel import commit_checkout


def snippets_for(file):
    blocks = code_blocks("docs/workspace/setup.md")
    return "".join(text for _, text in blocks if text.startswith(f"# {file}\n"))


def test_git_override_works_without_the_central_registry(tmp_path, start_bazel):
    rules, workspace = tmp_path / "rules", tmp_path / "workspace"
    module = snippets_for("MODULE.bazel").replace("COMMIT", commit_checkout(rules))
    workspace.mkdir()
    (workspace / "MODULE.bazel").write_text(module.replace("URL", rules.as_uri()))
    (workspace / "BUILD.bazel").write_text(
        'load("@rules_pytorch//rules:defs.bzl", "torch_extension")\n'
        'torch_extension(name = "ops", srcs = ["ops.cpp"])\n'
        'cc_library(name = "plain", srcs = ["ops.cpp"])\n'
    )
    (workspace / "ops.cpp").write_text("int answer = 42;")
    (workspace / "torch_scatter.BUILD").write_text('exports_files(["setup.py"])')
    options = [word for word in snippets_for(".bazelrc").split() if word.startswith("--")]
    assert "--experimental_repository_disable_download" in options
    start_bazel(workspace, options).succeed("build", "//:plain", "@torch_scatter//:setup.py")
    assert (workspace / "bazel-bin/libplain.a").exists()
