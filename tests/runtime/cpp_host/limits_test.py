"""A process that lacks what interpreters need gets an error that names it."""

import ctypes
import errno
import resource
import struct
import subprocess
from pathlib import Path

import pytest

from tests.runtime.cpp_host.scripts import output, run
from tests.runtime.loader.generated_libraries import link

MEMFD_CREATE, UNSHARE = 319, 272
MAPPING_LIMIT = int(Path("/proc/sys/vm/max_map_count").read_text())


def refusal(*arguments, **options):
    result = run(*arguments, **options)
    assert result.returncode == 1, result.stderr
    return result.stderr


def forbid(system_call):
    """As a container's seccomp profile would."""
    load, jump_if_equal, answer = 0x20, 0x15, 0x06
    fail, allow = 0x50000 | errno.EPERM, 0x7FFF0000
    steps = [(load, 0, 0, 0), (jump_if_equal, 0, 1, system_call)]
    steps += [(answer, 0, 0, fail), (answer, 0, 0, allow)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    prctl, no_new_privileges, seccomp = ctypes.CDLL(None).prctl, 38, 22
    assert prctl(no_new_privileges, 1, 0, 0, 0) == prctl(seccomp, 2, program, 0, 0) == 0


def test_a_forbidden_memfd():
    message = refusal("", preexec_fn=lambda: forbid(MEMFD_CREATE))
    assert "need memfd_create (a seccomp profile must allow it): Operation not" in message


def test_without_unshare_chdir_is_refused_but_for_children(tmp_path):
    source = """
        import ctypes, os, subprocess
        os.chdir(os.getcwd())
        assert ctypes.CDLL(None).chdir(b"/") == -1
        assert subprocess.check_output("pwd", cwd="/") == b"/\\n"
        os.chdir("/")
    """
    message = refusal(source, cwd=tmp_path, preexec_fn=lambda: forbid(UNSHARE))
    assert "Cannot change the directory: this system forbids unshare" in message


def test_without_unshare_the_umask_can_be_read_and_another_is_refused(tmp_path):
    source = """
        import os
        assert (os.umask(0o666), os.umask(0o022)) == (0o022, 0o666)
        open("allowed", "w").close()
        os.umask(0o077)
        assert "Umask:\\t0022" in open("/proc/self/status").read()
        open("refused", "w")
    """
    message = refusal(source, cwd=tmp_path, umask=0o022, preexec_fn=lambda: forbid(UNSHARE))
    assert "Cannot apply the umask 077: this system forbids unshare" in message
    assert [path.name for path in tmp_path.iterdir()] == ["allowed"]


def test_no_proc():
    hide = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs none /proc && exec "$0" "$@"']
    if subprocess.run([*hide, "true"]).returncode:
        pytest.skip("needs user namespaces")
    assert "embedded interpreters need /proc" in refusal("", wrapper=hide)


def test_too_few_descriptors():
    assert "Too many open files" in refusal("", wrapper=["sh", "-c", 'ulimit -n 4; "$0" "$@"'])


def test_too_many_interpreters_for_the_pthread_keys():
    message = refusal("", 1000)
    assert "Cannot start 1000 more interpreters" in message
    assert "PTHREAD_KEYS_MAX" in message


def test_an_import_when_the_pthread_keys_run_out():
    source = """
        import ctypes
        libc, key = ctypes.CDLL(None), ctypes.c_uint()
        while libc.pthread_key_create(ctypes.byref(key), None) == 0:
            pass
        import torch
    """
    assert "PTHREAD_KEYS_MAX" in refusal(source)


USE_UP_MAPPINGS = f"""
    import mmap, time
    with open("/proc/self/maps") as maps:
        free = {MAPPING_LIMIT} - len(maps.readlines())
    taken = [mmap.mmap(-1, 1) for _ in range(free - 200)]
    time.sleep(1.1)
"""
few_mappings = pytest.mark.skipif(MAPPING_LIMIT > 300_000, reason="vm.max_map_count is too high")


@few_mappings
def test_another_pool_when_the_mappings_run_out():
    message = refusal(USE_UP_MAPPINGS, 1, "another-pool")
    assert "Cannot start 1 more interpreters: there is room for 0" in message
    assert "vm.max_map_count" in message


@few_mappings
def test_an_import_when_the_mappings_run_out_and_again_once_there_is_room():
    retry = """
    try:
        import _sqlite3
    except ImportError as error:
        print(error)
    taken.clear()
    import _sqlite3
    """
    assert "vm.max_map_count" in output(USE_UP_MAPPINGS + retry)


def test_static_tls_names_the_library_and_a_remedy(tmp_path):
    source = '__attribute__((tls_model("initial-exec"))) __thread char big[1000];'
    link(tmp_path / "libgreedy.so", source + "char* get(void) { return big; }")
    message = refusal(f"import ctypes; ctypes.CDLL('{tmp_path}/libgreedy.so')", 4)
    assert f"{tmp_path}/libgreedy.so: cannot allocate memory in static TLS block" in message
    assert "shared_libraries" in message


def test_deep_recursion_has_the_stack_of_a_main_thread():
    source = """
        import sys
        sys.setrecursionlimit(100_000)
        nested = []
        for _ in range(25_000 if sys.version_info < (3, 12) else 500):
            nested = [nested]
        repr(nested)
    """
    _, hard = resource.getrlimit(resource.RLIMIT_STACK)
    small = lambda: resource.setrlimit(resource.RLIMIT_STACK, (1 << 20, hard))  # noqa: E731
    assert output(source, preexec_fn=small) == ""
