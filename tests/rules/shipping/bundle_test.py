"""A bundle, read-only, in a root file system that has little but the C library."""

import os
import re
import shutil
import subprocess
import tarfile
import textwrap
from pathlib import Path

import pytest

BUNDLE = Path("tests/rules/shipping/bundle.tar").absolute()
FOLDER = "opt/my äpp"
# What docs/workspace/bundles.md says that a machine needs.
SYSTEM_LIBRARIES = [
    *("ld-linux-x86-64.so.2", "libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0"),
    *("librt.so.1", "libutil.so.1", "libgcc_s.so.1", "libstdc++.so.6"),
]
ENTER = """
mount --bind "$1" "$1" && mount -o remount,bind,ro "$1" &&
mount --rbind /proc "$1/proc" && mount --bind /dev/urandom "$1/dev/urandom" &&
exec env -i "$(PATH=$PATH:/usr/sbin:/sbin command -v chroot)" "$@"
"""


def in_root(root, *command):
    unshare = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", ENTER, "sh"]
    return subprocess.run([*unshare, root, *command], capture_output=True, text=True)


def printed(root, source, program=f"/{FOLDER}/runner"):
    result = in_root(root, program, textwrap.dedent(source))
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


@pytest.fixture(scope="module")
def entries():
    with tarfile.open(BUNDLE) as tar:
        return tar.getmembers()


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    for folder in ("dev", "proc"):
        (root / folder).mkdir()
    (root / "dev" / "urandom").touch()
    if not shutil.which("unshare"):
        pytest.skip("needs unshare, from util-linux")
    if "chroot: " not in (refusal := in_root(root, "/absent").stderr):
        pytest.skip(f"needs user and mount namespaces: {refusal}")
    listing = subprocess.check_output(["/sbin/ldconfig", "-p"], text=True)
    known = dict(re.findall(r"(\S+) \(.*x86-64.*\) => (.*)", listing))
    for name in SYSTEM_LIBRARIES:
        place = root / ("lib64/" + name if name.startswith("ld-") else known[name][1:])
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(known[name], place)
    subprocess.run(["tar", "--no-same-owner", "-xf", BUNDLE, "-C", root], check=True)
    return root


def test_torch_the_standard_library_and_our_code_run_with_nothing_else(root):
    source = """
        import ctypes, errno, hashlib, lzma, os, sqlite3, ssl
        import demo, iniconfig, numpy, torch
        print(sorted(set(os.listdir("/")) - {"lib", "lib64", "usr"}), sorted(os.environ))
        try:
            open("/opt/written", "w")
        except OSError as error:
            print(errno.errorcode[error.errno])
        print(ssl.create_default_context().verify_mode.name, hashlib.scrypt.__module__)
        print(sqlite3.connect(":memory:").execute("select 6 * 7").fetchone()[0])
        callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(abs)
        print(lzma.decompress(lzma.compress(b"xz")), callback(-3))
        x = torch.from_numpy(numpy.linalg.inv(numpy.eye(2) / 3)).requires_grad_()
        (x @ x).sum().backward()
        print(x.grad.tolist())
        demo.main()
    """
    lines = printed(root, source)
    assert lines == [
        "['dev', 'opt', 'proc'] ['PATH', 'RULES_PYTORCH_SCRIPT_PYTHON']",
        "EROFS",
        "CERT_REQUIRED _hashlib",
        "42",
        "b'xz' 3",
        "[[6.0, 6.0], [6.0, 6.0]]",
        "bonjour 42",
    ]


def test_moved_and_linked_its_sys_executable_has_the_same_packages(root, request):
    moved = root / "it's $moved"
    (root / FOLDER).rename(moved)
    request.addfinalizer(lambda: moved.rename(root / FOLDER))
    (root / "bin").mkdir()
    request.addfinalizer(lambda: shutil.rmtree(root / "bin"))
    (root / "bin" / "link").symlink_to(f"/{moved.name}/runner")
    shutil.copy("/bin/sh", root / "bin")
    if in_root(root, "/bin/sh", "-c", ":").returncode:
        pytest.skip("this machine's sh needs more than the C library")
    child = "import ctypes, demo, lzma, sqlite3, ssl, torch; print(torch.__file__); demo.main()"
    source = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}], check=1)"
    torch_file, greeting = printed(root, source, "/bin/link")
    assert torch_file.startswith(f"/{moved.name}/runner.runfiles/")
    assert greeting == "bonjour 42"


def test_is_a_layer_with_nothing_of_the_builder(entries):
    stamps = {(each.uid, each.gid, each.uname, each.gname, each.mtime) for each in entries}
    assert stamps == {(0, 0, "", "", 946684800)}
    assert {each.mode for each in entries} == {0o644, 0o755}
    seen = {""}
    for entry in entries:
        assert entry.name not in seen and os.path.dirname(entry.name) in seen
        assert entry.isdir() or entry.isfile() or (entry.islnk() and entry.linkname in seen)
        seen.add(entry.name)
    beside = {name for name in seen if os.path.dirname(name) == FOLDER}
    assert beside == {f"{FOLDER}/runner", f"{FOLDER}/runner.runfiles"}


def test_the_program_is_stored_once(entries):
    copies = [entry for entry in entries if entry.name.endswith("/runner")]
    assert [entry.islnk() for entry in copies] == [False, True]


def test_the_empty_files_of_a_py_binary_lie_in_their_own_repository(entries):
    names = {entry.name for entry in entries}
    python = Path(os.environ["TEST_SRCDIR"]).glob("*pytorch_python")
    assert f"{FOLDER}/runner.runfiles/{next(python).name}/__init__.py" in names
    assert not [name for name in names if re.search(r"\.runfiles/[^/]*/(external|\.\.)/", name)]


def test_our_modules_are_compiled(entries):
    assert any("/demo/__pycache__/__init__." in entry.name for entry in entries)


def test_a_cpu_bundle_holds_nothing_of_cuda(entries):
    of_cuda = r"site-packages/(nvidia|triton|cuda)|/lib[^/]*(cuda|cublas|cudnn|nccl|nvrtc)[^/]*\.so"
    assert not [entry.name for entry in entries if re.search(of_cuda, entry.name)]
    with tarfile.open(BUNDLE) as tar:
        program = tar.extractfile(next(e for e in entries if e.name.endswith("/runner"))).read()
    assert set(re.findall(rb"\.torch_deploy_payload\.interpreter_(\w+)", program)) == {b"cpu"}
