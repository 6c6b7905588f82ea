"""A pool finds nothing of the one before it."""

import importlib
import os
import sys
from pathlib import Path
from unittest import mock

from tests.runtime.isolation.table import program


def evaluate(setup, expressions=()):
    names = {}
    exec(setup, names)
    return {each: repr(eval(each, names)) for each in expressions}


def before_and_after(start, imports, changes):
    """`changes` has, for each expression, a statement that changes its value."""
    first = start()
    before = first(evaluate, imports, list(changes))
    changed = first(evaluate, "\n".join([imports, *changes.values()]), list(changes))
    assert [each for each in changes if changed[each] == before[each]] == []
    first.close()
    second = start()
    after = second(evaluate, imports, list(changes))
    assert after == before
    return after


@program
def settings_and_patches_of_the_standard_library_end_with_their_pool(start):
    imports = """if True:
        import builtins, codecs, copyreg, csv, decimal, gc, json, logging, mimetypes, os, pathlib
        import signal, socket, sys, tempfile, threading, time, warnings
    """
    changes = {
        "hasattr(builtins, 'left')": "builtins.left = 1",
        "json.dumps(1)": "json.dumps = lambda _: 'patched'",
        "hasattr(time, 'thread_time')": "del time.thread_time",
        "hasattr(pathlib.Path, 'left')": "pathlib.Path.left = 1",
        "json.JSONEncoder.item_separator": "json.JSONEncoder.item_separator = ';'",
        "range in copyreg.dispatch_table": "copyreg.pickle(range, id)",
        "csv.field_size_limit()": "csv.field_size_limit(7)",
        "decimal.getcontext().prec": "decimal.getcontext().prec = 3",
        "gc.isenabled()": "gc.disable()",
        "gc.get_threshold()[0]": "gc.set_threshold(5)",
        "logging.root.level, logging.root.handlers": "logging.basicConfig(level=10)",
        "logging.getLogger('a.b').level": "logging.getLogger('a.b').setLevel(40)",
        "logging.root.manager.disable": "logging.disable(20)",
        "mimetypes.guess_type('a.left')": "mimetypes.add_type('a/left', '.left')",
        "callable(signal.getsignal(signal.SIGALRM))": "signal.signal(signal.SIGALRM, print)",
        "signal.getitimer(signal.ITIMER_REAL)[0] > 0": "signal.alarm(500)",
        "socket.getdefaulttimeout()": "socket.setdefaulttimeout(9)",
        "sys.getrecursionlimit()": "sys.setrecursionlimit(777)",
        "sys.excepthook is print": "sys.excepthook = print",
        "threading.excepthook is print": "threading.excepthook = print",
        "'left' in sys.modules": "sys.modules['left'] = sys",
        "'left' in sys.path": "sys.path.append('left')",
        "int in sys.path_hooks": "sys.path_hooks.append(int)",
        "tempfile.gettempdir() == '/left'": "tempfile.tempdir = '/left'",
        "warnings.filters[0][0] == 'error'": "warnings.simplefilter('error')",
    }
    return before_and_after(start, imports, changes)


@program
def settings_and_patches_of_torch_and_numpy_end_with_their_pool(start):
    imports = """if True:
        import ctypes, numpy, torch, torch.utils._pytree as pytree
        import torch.nn.modules.module as modules
        backends, libm = torch.backends, ctypes.CDLL("libm.so.6")
        def count_denormals():
            threads = torch.get_num_threads()
            torch.set_num_threads(2)
            tiny = torch.ones(1 << 17, dtype=torch.int32).view(torch.float32)
            count = (tiny * 1).view(torch.int32).sum().item()
            torch.set_num_threads(threads)
            return count
    """
    changes = {
        "count_denormals()": "torch.set_flush_denormal(True); torch.set_num_threads(3);"
        " torch.ones(1 << 18).sum(); ctypes.CDLL(torch._C.__file__).GOMP_parallel("
        "libm.fesetenv, (libm.fegetenv(env := ctypes.create_string_buffer(64)), env)[1], 3, 0)",
        "libm.fegetround()": "libm.fesetround(0x800)",
        "torch.get_num_threads() == 5": "torch.set_num_threads(5)",
        "torch.initial_seed() == 7": "torch.manual_seed(7)",
        "numpy.random.get_state()[1][0] == 7": "numpy.random.seed(7)",
        "numpy.geterr()": "numpy.seterr(all='raise')",
        "numpy.get_printoptions()['precision']": "numpy.set_printoptions(2)",
        "torch.tensor(0.125)": "torch.set_printoptions(1)",
        "backends.cudnn.benchmark": "backends.cudnn.benchmark = True",
        "backends.mkldnn.enabled": "backends.mkldnn.enabled = False",
        "backends.mha.get_fastpath_enabled()": "backends.mha.set_fastpath_enabled(False)",
        "torch.get_float32_matmul_precision()": "torch.set_float32_matmul_precision('medium')",
        "backends.cudnn.conv.fp32_precision": "backends.cudnn.conv.fp32_precision = 'ieee'",
        "torch.get_deterministic_debug_mode()": "torch._C._set_deterministic_algorithms(True)",
        "torch.is_anomaly_enabled()": "torch.set_anomaly_enabled(True)",
        "torch.nn.Identity()(1)": "modules.register_module_forward_hook(lambda *_: 2)",
        "torch.nn.ReLU.forward is print": "torch.nn.ReLU.forward = print",
        "hasattr(torch.Tensor, 'left')": "torch.Tensor.left = 1",
        "range in pytree.SUPPORTED_NODES": "pytree.register_pytree_node(range, id, id)",
    }
    return before_and_after(start, imports, changes)


def use_custom_operator(factor):
    import torch._dynamo

    @torch.library.custom_op("reuse::scale", mutates_args=())
    def scale(x: torch.Tensor) -> torch.Tensor:
        return x * factor

    scale.register_fake(torch.empty_like)
    torch.library.define("reuse::plain", "(Tensor x) -> Tensor")
    torch.library.impl("reuse::plain", "cpu", lambda x: x + factor)
    limit, torch._dynamo.config.recompile_limit = torch._dynamo.config.recompile_limit, factor
    torch._dynamo.register_backend(lambda graph, _: graph, name="reuse")
    compiled = torch.compile(lambda x: torch.ops.reuse.scale(x), backend="reuse", fullgraph=True)
    return compiled(torch.ops.reuse.plain(torch.ones(1))).item(), limit


@program
def each_pool_can_define_and_compile_the_same_operator(start):
    seen = []
    for factor in (2, 3):
        worker = start()
        seen.append(worker(use_custom_operator, factor))
        worker.close()
    return seen


def visit(name):
    module = importlib.import_module(name)
    module.visits.append(1)
    return module.VERSION, module.visits


@program
def modules_are_read_again_from_the_pools_own_path(start):
    seen = []
    for folder, name, version in [
        ("site-packages", "visited", 1),
        ("site-packages", "visited", 22),
        ("other", "visited", 333),
        ("other", "colorsys", 4444),
    ]:
        os.makedirs(folder, exist_ok=True)
        Path(folder, f"{name}.py").write_text(f"VERSION, visits = {version}, []")
        with mock.patch.object(sys, "path", [os.path.abspath(folder), *sys.path]):
            worker = start()
        seen.append(worker(visit, name))
        worker(evaluate, "import colorsys")
        worker.close()
    return seen


@program
def random_numbers_do_not_follow_the_last_pools_seed(start):
    draws = set()
    for _ in range(3):
        worker = start()
        draws.update(worker(evaluate, "import random", ["random.random()"]).values())
        worker(evaluate, "import random; random.seed(0)")
        worker.close()
    return len(draws)


@program
def hooks_end_with_their_pool(start):
    first = start()
    first(
        evaluate,
        """if True:
        import os, sys
        os.register_at_fork(before=lambda: open("forked", "w").close())
        sys.addaudithook(lambda event, _: event == "left" and open("audited", "w").close())
        """,
    )
    first.close()
    start()(evaluate, "import os, sys; sys.audit('left'); os.waitpid(os.fork() or os._exit(0), 0)")
    return os.listdir()
