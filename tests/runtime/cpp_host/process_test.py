"""What interpreters do to the process around them, and what they can do inside it."""

import os
import shutil
import signal
from pathlib import Path

import pytest
import torch

from tests.runtime.cpp_host.scripts import HERE, HOST, output, run
from tests.runtime.loader.generated_libraries import link


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_exit_during_matrix_products_is_clean(library):
    source = f"""
        import atexit, {library}
        atexit.register(print, "goodbye")
        def work():
            matrix = {library}.ones((300, 300))
            while True:
                matrix @ matrix
    """
    result = run(source, 2, "exit-while-working")
    assert (result.returncode, result.stdout.count("goodbye"), result.stderr) == (7, 2, "")


def test_exit_does_not_wait_for_a_call_that_cannot_be_interrupted():
    source = """
        import contextlib, time
        def work():
            while True:
                with contextlib.suppress(BaseException):
                    time.sleep(1e6)
    """
    assert run(source, 1, "exit-while-working").returncode == 7


def test_exit_waits_for_a_thread_and_a_handler_and_flushes_files(tmp_path):
    source = """
        import atexit, threading, time
        file = open("file", "w")
        threading.Timer(2, file.write, ["thread, "]).start()
        atexit.register(lambda: time.sleep(2) or file.write("handler"))
        work = int
    """
    assert run(source, 1, "exit-while-working", cwd=tmp_path).returncode == 7
    assert (tmp_path / "file").read_text() == "thread, handler"


def test_torch_works_as_in_plain_python_and_leaves_ctrl_c_to_the_host():
    source = """
        import asyncio, importlib.metadata, subprocess, sys, torch
        torch.ones(2, requires_grad=True).sum().backward()
        asyncio.run(asyncio.sleep(0))
        print(importlib.metadata.version("torch") == torch.__version__.split("+cu")[0])
        child = [sys.executable, "-c", "import torch; print(torch.__file__)"]
        print(subprocess.check_output(child, text=True).strip() == torch.__file__)
    """
    result = run(source, 1, "interrupt")
    assert (result.returncode, result.stdout) == (-signal.SIGINT, "True\nTrue\n"), result.stderr


def test_a_pool_in_a_forked_child_is_an_error_and_a_new_one_works():
    lines = output("", 2, "fork").splitlines()
    assert "belongs to the parent of this forked process" in lines[0]
    assert lines[1:] == ["child: 2", "status 0, parent: 3"]


def test_the_hosts_locale_stays_and_text_is_utf8():
    environment = {**os.environ, "LC_ALL": "C.UTF-8"}
    assert output("print('é')", 1, "locale", env=environment) == "é\nC\n"


def test_prints_are_flushed_by_the_end_of_the_call():
    assert output("print('unfinished', end='')", 1, "quit-at-once") == "unfinished"


def test_a_broken_pipe_is_an_exception():
    result = run("import os; r, w = os.pipe(); os.close(r); os.write(w, b'x')")
    assert result.returncode == 1
    assert "BrokenPipeError" in result.stderr


def test_setting_variables_does_not_crash_another_interpreter():
    source = """
        import os, time, torch_deploy
        for number in range(3000):
            if torch_deploy.interpreter_index():
                os.environ[f"VARIABLE_{number}"] = "1"
            else:
                for _ in range(30):
                    time.tzset(), time.localtime()
        if torch_deploy.interpreter_index():
            del os.environ["VARIABLE_7"]
            os.system("echo $VARIABLE_2999-$VARIABLE_7-")
    """
    assert output(source, 2) == "1--\n"


def test_setting_and_removing_variables_again_and_again_takes_little_memory():
    source = """
        import os
        def resident_after(rounds):
            for _ in range(rounds):
                os.environ.update(FIRST="1", SECOND="2")
                del os.environ["FIRST"], os.environ["SECOND"]
            return int(open("/proc/self/statm").read().split()[1]) * 4
        print(-resident_after(1) + resident_after(20_000), flush=True)
        os.system("env | grep -c ^KEPT_")
    """
    kibibytes, kept = output(source, env={f"KEPT_{n}": "1" for n in range(100)}).split()
    assert (int(kibibytes) < 4000, kept) == (True, "100")


def test_each_interpreter_has_its_own_directory_umask_variables_and_locks(tmp_path):
    source = """
        import fcntl, os, time, torch_deploy
        index = torch_deploy.interpreter_index()
        lock = open("lock", "w")
        os.mkdir(str(index)), os.chdir(str(index)), os.umask(index), os.putenv("OWN", str(index))
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.system("echo blocked")
        open("lock", "w").close()
        while not os.path.exists(f"../{1 - index}/lock"):
            time.sleep(0.01)
        os.system("echo $(basename $(pwd -P)),$(umask),$OWN")
    """
    assert sorted(output(source, 2, cwd=tmp_path).split()) == ["0,0000,0", "1,0001,1", "blocked"]


def test_openmp_reads_a_variable_that_the_interpreter_has_set():
    source = """
        import ctypes, glob, importlib.util, os
        os.environ["OMP_THREAD_LIMIT"] = "7"
        folder = importlib.util.find_spec("torch").submodule_search_locations[0]
        print(ctypes.CDLL(glob.glob(folder + "/lib/libgomp*")[0]).omp_get_thread_limit())
    """
    assert output(source) == "7\n"


def test_ssl_follows_a_red_hat_policy(tmp_path):
    (tmp_path / "openssl.cnf").write_text(f"""
        openssl_conf = init
        config_diagnostics = 1
        [init]
        alg_section = evp_properties
        ssl_conf = ssl_module
        [evp_properties]
        [ssl_module]
        system_default = crypto_policy
        [crypto_policy]
        .include = {tmp_path}/opensslcnf.config
    """)
    (tmp_path / "opensslcnf.config").write_text("""
        MaxProtocol = TLSv1.2
        [evp_properties]
        rh-allow-sha1-signatures = yes
    """)
    source = "import ssl; print(ssl.create_default_context().maximum_version.name)"
    environment = {**os.environ, "OPENSSL_CONF": str(tmp_path / "openssl.cnf")}
    assert output(source, env=environment) == "TLSv1_2\n"


def test_torch_compile_gives_a_kernel_the_address_of_its_own_interpreter():
    source = """
        import ctypes, os, time
        name = "_TORCHINDUCTOR_PYOBJECT_TENSOR_DATA_PTR"
        os.environ[name] = str(id(None))
        time.sleep(1)
        getenv = ctypes.CDLL(None).getenv
        getenv.restype = ctypes.c_char_p
        assert int(getenv(name.encode())) == id(None)
    """
    assert output(source, 3) == ""


def test_forks_while_another_interpreter_imports_do_not_hang():
    source = """
        import os, torch_deploy
        if torch_deploy.interpreter_index():
            import numpy, ssl, sqlite3, decimal, lzma
        else:
            for _ in range(40):
                if (child := os.fork()) == 0:
                    import _bz2
                    os._exit(5)
                assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 5
            print("forked")
    """
    assert output(source, 2) == "forked\n"


def test_a_fork_while_another_thread_runs_a_constructor_does_not_hang(tmp_path):
    code = '__attribute__((constructor)) static void stay(void) { write(99, "x", 1); sleep(2); }'
    link(tmp_path / "libslow.so", code, "-lc")
    source = f"""
        import ctypes, os, signal, threading
        reader, writer = os.pipe()
        os.dup2(writer, 99)
        arguments = [b"{tmp_path}/libslow.so", os.RTLD_NOW]
        threading.Thread(target=ctypes.CDLL(None).dlopen, args=arguments).start()
        os.read(reader, 1)
        if os.fork() == 0:
            signal.alarm(60)
            import _bz2
            os._exit(5)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert output(source) == "5\n"


def test_blas_has_one_thread_unless_the_user_says_otherwise():
    source = """
        import ctypes, numpy
        blas = ctypes.CDLL(numpy._core._multiarray_umath.__file__)
        is_set = bool(ctypes.CDLL(None).getenv(b"OPENBLAS_NUM_THREADS"))
        print(blas.scipy_openblas_get_num_threads64_(), is_set)
    """
    assert output(source) == "1 False\n"
    expected = min(2, len(os.sched_getaffinity(0)))
    assert output(source, env={**os.environ, "OPENBLAS_NUM_THREADS": "2"}) == f"{expected} True\n"


def test_a_copy_of_the_binary_alone_has_the_standard_library_and_writes_nothing(tmp_path):
    (tmp_path / "packages").mkdir()
    program = shutil.copy(HOST, tmp_path / "a b")
    source = """
        import ctypes, hashlib, inspect, json, lzma, os, sqlite3, ssl, sys
        ssl.create_default_context()
        assert sqlite3.connect(":memory:").execute("select 6 * 7").fetchone() == (42,)
        assert lzma.decompress(lzma.compress(b"x")) == b"x"
        assert "def loads" in inspect.getsource(json)
        assert __import__("zipimport").__file__.startswith(sys.prefix)
        mapped = {line.split(None, 5)[-1].strip() for line in open("/proc/self/maps")}
        print([name for name in mapped if "python" in name and not name.startswith("/memfd:")])
        print(os.path.exists(sys.prefix))
    """
    folders = dict.fromkeys(["HOME", "TMPDIR"], str(tmp_path))
    environment = {"TORCH_DEPLOY_PACKAGES": str(tmp_path / "packages"), **folders}
    assert output(source, program=program, env=environment, cwd=tmp_path) == "[]\nFalse\n"
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a b", "packages"]

    without_packages = run("", program=program, env={})
    assert without_packages.returncode == 1
    assert "Keep the program's .runfiles folder beside it" in without_packages.stderr


def test_runs_from_any_folder_with_an_empty_environment():
    assert output("import numpy; print(numpy.ones(2).sum())", env={}, cwd="/") == "2.0\n"


def test_packages_can_be_chosen_at_run_time(tmp_path):
    (tmp_path / "chosen.py").write_text("")
    packages = f"{tmp_path}:{Path(torch.__file__).parents[1]}"
    environment = {**os.environ, "TORCH_DEPLOY_PACKAGES": packages}
    assert output("import chosen, numpy; print('found')", env=environment) == "found\n"


def test_a_spawned_worker_runs_the_pth_files_of_the_packages(tmp_path):
    (tmp_path / "hook.pth").write_text("import sys; sys.has_run_hook = True\n")
    source = """
        import multiprocessing
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.apply(eval, ["__import__('sys').has_run_hook"]))
    """
    assert output(source, env={**os.environ, "TORCH_DEPLOY_PACKAGES": str(tmp_path)}) == "True\n"


def test_a_torch_for_another_python_is_refused(tmp_path):
    (tmp_path / "torch").mkdir()
    for name in ("__init__.py", "_C.cpython-39-x86_64-linux-gnu.so"):
        (tmp_path / "torch" / name).touch()
    result = run("", env={**os.environ, "TORCH_DEPLOY_PACKAGES": str(tmp_path)})
    assert result.returncode == 1
    assert "is for another Python (_C.cpython-39" in result.stderr


def test_a_broken_extension_is_an_import_error_that_names_the_file(tmp_path):
    (tmp_path / "broken.so").write_bytes(Path(torch._C.__file__).read_bytes()[:2000])
    result = run(f"import sys; sys.path.append({str(tmp_path)!r}); import broken")
    assert result.returncode == 1
    assert f"ImportError: {tmp_path}/broken.so: the file is truncated" in result.stderr


def test_a_helper_library_calls_the_python_that_loaded_it(tmp_path):
    code = "extern char _Py_NoneStruct; void* none(void) { return &_Py_NoneStruct; }"
    link(tmp_path / "libhelper.so", code)
    source = f"""
        import ctypes, os
        none = ctypes.CDLL("{tmp_path}/libhelper.so").none
        none.restype = ctypes.c_void_p
        assert none() == id(None)
        os.write(1, b"%d " % id(None))
    """
    assert len(set(output(source, 3).split())) == 3


def test_a_program_without_an_interpreter_says_how_to_link_one():
    result = run("", program=HERE / "host_without_interpreter")
    assert result.returncode == 1
    assert "No interpreter is linked into this program" in result.stderr
    assert "embedded_cpu" in result.stderr


def test_a_plain_cc_binary_with_static_libstdcxx_runs_torch():
    source = (
        "import torch; x = torch.ones(2, requires_grad=True); x.sum().backward(); print(x.grad)"
    )
    assert output(source, program=HERE / "plain_host") == "tensor([1., 1.])\n"
