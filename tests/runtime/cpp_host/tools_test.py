"""Interpreters in a host that has a sanitizer, another malloc, or a debugger."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.runtime.cpp_host.scripts import HOST, output, run
from tests.runtime.loader.generated_libraries import link

WORK = """
    import ctypes, subprocess, threading, torch
    def work():
        weight = torch.ones(9, 9, requires_grad=True)
        (weight @ weight).sum().backward()
        try:
            weight @ torch.ones(2)
        except RuntimeError:  # a C++ exception
            sums.append(weight.grad.numpy().sum())
    sums = []
    (thread := threading.Thread(target=work)).start()
    work()
    thread.join()
    assert sums == [1458, 1458]
    subprocess.run("true", env={}, check=True)
"""


def preloading(library, **variables):
    path = subprocess.check_output(["gcc", f"-print-file-name={library}"], text=True).strip()
    if not os.path.isabs(path):
        pytest.skip(f"needs {library}")
    return {**os.environ, "LD_PRELOAD": path, **variables}


def test_address_sanitizer_reports_neither_errors_nor_leaks():
    result = run(WORK, env=preloading("libasan.so"))
    assert (result.returncode, result.stderr) == (0, ""), result.stderr


def test_address_sanitizer_still_sees_an_error_in_an_interpreter():
    source = "import ctypes; ctypes.memset(ctypes.create_string_buffer(1000), 0, 1010)"
    result = run(source, env=preloading("libasan.so"))
    assert "heap-buffer-overflow" in result.stderr


def test_a_sanitized_host_keeps_its_own_python_to_itself():
    source = """if True:
        import sys, torch_deploy
        sys.is_host = True
        with torch_deploy.Pool() as pool:
            print(pool.submit(eval, "hasattr(__import__('sys'), 'is_host')", {}).result())
    """
    environment = preloading("libasan.so", ASAN_OPTIONS="detect_leaks=0")
    environment["LD_PRELOAD"] += " libstdc++.so.6"  # or ASan aborts at the first C++ exception
    assert subprocess.check_output([sys.executable, "-c", source], env=environment) == b"False\n"


def test_thread_sanitizer_reports_no_race_in_python():
    """Preloaded, it cannot see the runtime's own atomics. soak_with_thread builds that too."""
    source = "import ssl, numpy, time; time.localtime(); print(end='.')"
    result = run(source, 3, env=preloading("libtsan.so", TSAN_OPTIONS="exitcode=0"))
    assert (result.returncode, result.stdout) == (0, "..."), result.stderr
    assert "libpython" not in result.stderr


def test_interpreters_allocate_with_jemalloc():
    check = """
    allocated = ctypes.CDLL(None).malloc_usable_size
    allocated.argtypes = [ctypes.c_void_p]
    print(allocated((tensor := torch.ones(550)).data_ptr()))
    """
    # The size of jemalloc's class.
    assert output(WORK + check, env=preloading("libjemalloc.so.2")) == "2560\n"


@pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")
def test_gdb_names_the_frames_of_private_libraries(tmp_path):
    """The program is alone, so libpython is no file, and the library is the last to be loaded."""
    program = shutil.copy(HOST, tmp_path / "program")
    code = "void innermost(void) { __builtin_trap(); }"
    link(tmp_path / "libtrap.so", code)
    debugger = ["gdb", "-nx", "-batch", "-iex=set debuginfod enabled off", "-ex=run", "-ex=bt"]
    source = f"import ctypes; ctypes.CDLL('{tmp_path}/libtrap.so').innermost()"
    environment = {**os.environ, "TORCH_DEPLOY_PACKAGES": str(tmp_path), "RUNFILES_DIR": ""}
    del environment["TEST_SRCDIR"]
    result = run(source, program=program, wrapper=[*debugger, "--args"], env=environment)
    names = re.findall(r"^#\d+ +(?:0x\w+ in )?(.+?) ?\(", result.stdout, re.MULTILINE)
    assert names[0] == "innermost", result.stdout + result.stderr
    assert {"ffi_call", "_PyEval_EvalFrameDefault", "torch_deploy::guest::"} <= set(names)
