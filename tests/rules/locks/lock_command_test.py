"""What torch_locks runs, with tiny wheels in local folders."""

import shutil
import sys

import pytest

from tests.e2e.mock_index import mock_index
from tests.e2e.tiny_wheels import write_wheel
from tests.rules.locks.project import LOCAL

NVCC = ["nvidia-cuda-cccl", "nvidia-cuda-crt", "nvidia-cuda-nvcc", "nvidia-nvvm"]


def test_one_file_gives_each_accelerator_its_torch(project):
    write_wheel(project.wheels, "torch", "2.13.0", requires=["nvidia-cuda-runtime==13.0.*"])
    for name in ["nvidia-cuda-runtime", *NVCC]:
        for version in ("13.0.5", "13.1.0"):
            write_wheel(project.wheels, name.replace("-", "_"), version)
    project.require(LOCAL + "torch==2.13.0")
    assert project.lock(locks=["cpu", "cuda"]) == {"helper": "1.0", "torch": "2.13.0+cpu"}
    of_nvidia = dict.fromkeys(["nvidia-cuda-runtime", *NVCC], "13.0.5")
    assert project.pins("cuda") == of_nvidia | {"torch": "2.13.0"}


def test_the_cpu_build_comes_from_pytorchs_index_and_nothing_else_does(project, tmp_path):
    (project.wheels / "torch-2.13.0+cpu-py3-none-any.whl").unlink()
    write_wheel(project.wheels, "torch", "2.13.0", requires=["helper"])
    project.require("--find-links wheels\ntorch")
    assert "No index has torch 2.13.0+cpu" in project.run().stderr
    assert project.pins()["torch"] == "2.13.0"

    write_wheel(tmp_path / "cpu" / "torch", "torch", "2.13.0+cpu", requires=["helper"])
    write_wheel(tmp_path / "cpu" / "helper", "helper", "9.0")
    with mock_index(tmp_path) as index:
        project.environment["RULES_PYTORCH_TORCH_INDEX"] = index.url
        assert project.lock() == {"helper": "1.0", "torch": "2.13.0+cpu"}
    assert index.url not in project.text()


def test_a_file_is_read_as_pip_reads_it(project):
    write_wheel(project.wheels, "helper", "2.0")
    write_wheel(project.wheels, "my_app", "1.0", requires=["fast; extra=='x'"], extras=["x"])
    write_wheel(project.wheels, "fast", "1.0", requires=["helper[gone]"])
    write_wheel(project.folder / "built", "own", "0.3")
    project.require("helper<2\nunused<1", "limits.txt")
    project.require("My.App[x] \\\n  >=1  # für uns\nabsent; sys_platform == 'win32'", "more.in")
    lines = [LOCAL, "-r more.in", "-c limits.txt", "", "Torch", "./built/own-0.3-py3-none-any.whl"]
    project.require("\r\n".join(lines), encoding="utf-16")
    assert project.lock() == {
        "fast": "1.0",
        "helper": "1.0",
        "my-app[x]": "1.0",
        "own": "file:../built/own-0.3-py3-none-any.whl",
        "torch": "2.13.0+cpu",
    }
    assert "--no-index\n--find-links ../wheels\nfast" in project.text()


def test_a_secret_in_an_address_stays_out_of_the_lock(project, tmp_path):
    write_wheel(tmp_path / "s3cret" / "private", "private", "1.0")
    with mock_index(tmp_path) as index:
        project.environment["TOKEN"] = "s3cret"
        project.require(f"-f wheels\n--extra-index-url {index.url}/${{TOKEN}}\ntorch\nprivate")
        assert "private" in project.lock()
    assert "${TOKEN}" in project.text()
    assert "s3cret" not in project.text()


def test_pins_move_only_when_they_must_or_are_told_to(project):
    write_wheel(project.wheels, "other", "1.0")
    project.require(LOCAL + "torch\nother")
    project.lock()
    for name, version in [("helper", "2.0"), ("other", "2.0")]:
        write_wheel(project.wheels, name, version)
    project.require(LOCAL + "torch\nother>1")
    assert project.lock() == {"helper": "1.0", "other": "2.0", "torch": "2.13.0+cpu"}
    write_wheel(project.wheels, "other", "3.0")
    assert project.lock("--upgrade", "Helper").items() >= {("helper", "2.0"), ("other", "2.0")}
    assert project.lock("--upgrade")["other"] == "3.0"


def test_the_check_fails_just_when_the_lock_is_stale(project):
    check = "--check=the update"
    project.require(LOCAL + "torch\nhelper>=1")
    assert "locks/cpu.txt is stale: it does not exist.\nRun: the update" in project.error(check)
    project.lock()
    project.require(
        LOCAL + "# Reworded\r\nHelper >= 1\r\n\r\ntorch  # too\r\n", encoding="utf-8-sig"
    )
    project.lock(check)
    project.require(LOCAL + "torch\nhelper>=2")
    assert "it does not satisfy helper>=2" in project.error(check)
    project.require(LOCAL + "torch")
    assert "have changed since it was made" in project.error(check)
    project.require(LOCAL + "torch\nhelper>=1")
    (project.folder / "locks/cpu.txt").write_text(project.text().replace("==1.0", "==1.1"))
    assert "have changed since it was made" in project.error(check)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("helper", "does not require torch"),
        ("torch\nabsent", "No matching distribution found for absent"),
        ("torch\n-e .", "line 4: . is neither a requirement nor a wheel"),
        ("torch\n-r missing.in", "missing.in"),
        ("torch\n-r requirements.in", "requirements.in includes itself"),
        ("torch\nsolo @ git+https://example.org/solo", "line 4: solo @ git+https"),
        ("torch --fast", "line 3: torch --fast is not valid"),
        ("torch = 2.13", "line 3: torch = 2.13 is neither"),
    ],
)
def test_a_bad_file_is_explained_and_the_old_lock_stays(project, line, message):
    old = write_wheel(project.wheels, "helper", "1.0")
    (project.folder / "locks").mkdir()
    project.require(old, "locks/cpu.txt")
    project.require(LOCAL + line)
    assert message in project.error()
    assert project.text() == old


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the lock is for Python 3.11")
def test_a_lock_of_the_first_release_is_fresh_and_fetches(project):
    write_wheel(project.wheels, "app", "1.0", requires=["helper[gone]"], extras=["x"])
    write_wheel(project.wheels, "own", "0.3", {"own.py": "another"})
    write_wheel(project.folder / "built", "own", "0.3", {"own.py": "own"})
    built = ["own-0.3-py3-none-any.whl", "other-1-py3-none-win32.whl ; os_name == 'nt'"]
    project.require(LOCAL + "torch\napp[x]>=1\n" + "\n".join(f"./built/{each}" for each in built))
    (project.folder / "locks").mkdir()
    shutil.copy("tests/rules/locks/format_1.txt", project.folder / "locks" / "cpu.txt")
    assert project.lock("--check=the update") == {
        "app[x]": "1.0",
        "helper[gone]": "1.0",
        "own": "0.3",
        "torch": "2.13.0+cpu",
    }
    assert project.fetch() == project.pip_install()


def test_a_lock_for_arm_has_the_wheels_and_the_markers_of_arm(project):
    needs = ["only_arm; platform_machine == 'aarch64'", "only_x86; platform_machine == 'x86_64'"]
    for name in ("only_arm", "only_x86", "asked"):
        write_wheel(project.wheels, name, "1")
    pins = {
        each: write_wheel(project.wheels, "fast", "1", tag=f"py3-none-{each}", requires=needs)
        for each in ("manylinux_2_28_x86_64", "manylinux2014_aarch64")
    }
    project.require(LOCAL + "torch\nfast\nasked; platform_machine == 'aarch64'\n")
    locks = ("cpu", "cpu-aarch64")
    assert project.lock(locks=locks).keys() == {"fast", "helper", "only-x86", "torch"}
    assert project.pins("cpu-aarch64").keys() == {"asked", "fast", "helper", "only-arm", "torch"}
    for lock, pin in zip(locks, pins.values(), strict=True):
        assert pin.split()[1] in project.text(lock)
    assert project.run("--check=update", locks=locks).returncode == 0

    read = {pin["name"]: pin for pin in project.read("locks/cpu-aarch64.txt", "aarch64")}
    result, _ = project.fetch_pin(read["fast"] | {"processor": "aarch64"})
    assert '"needs": {"": ["only-arm"]}' in result.stdout
    result, _ = project.fetch_pin(read["fast"])
    assert "If the lock was made for another Python or processor" in result.stderr
