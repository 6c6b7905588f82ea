"""The archive does not depend on where it is built."""

import filecmp
import os
from pathlib import Path


def test_another_output_base_prints_the_path_of_the_same_bytes(start_bazel):
    archive = Path(os.environ["ARCHIVE"])
    bazel = start_bazel()
    # The same toolchain. CPython is fetched again, as its files go into the archive.
    options = [
        *bazel.borrow("pytorch_wheel_*", "pytorch_tools", "local_config_cc"),
        "--symlink_prefix=/",
    ]
    result = bazel.run("build", *options, f"//interpreter:{archive.parent.name}")
    assert result.returncode == 0, result.stderr
    (printed,) = (
        line.strip() for line in result.stderr.splitlines() if line.endswith(str(archive))
    )
    assert printed.startswith(str(bazel.output_base))
    assert filecmp.cmp(printed, archive, shallow=False)
