"""Real uses of popular packages. Each takes a number and a folder, and returns plain values.

The number differs between interpreters, so state that leaked from one to another would show.
"""

import json
import traceback
from pathlib import Path


def _model(number):
    import torch

    torch.manual_seed(number)
    layers = [torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2)]
    return torch.nn.Sequential(*layers), torch.randn(3, 4)


def torch_package(number, folder):
    """First, so that the interpreter has imported nothing yet."""
    from torch.package import PackageImporter

    model, example = PackageImporter(folder.parent / "package.pt").load_pickle("model", "pair")
    return model(example * number).tolist()


def _compiled(number, backend):
    import torch

    model, example = _model(number)
    result = torch.compile(model, backend=backend, fullgraph=True)(example)
    result.sum().backward()
    return result.tolist(), model[0].weight.grad.tolist()


def torch_compile(number, folder):
    return _compiled(number, "aot_eager")


def torch_compile_with_inductor(number, folder):
    return _compiled(number, "inductor")


def torch_export(number, folder):
    import torch

    model, example = _model(number)
    torch.export.save(torch.export.export(model, (example,)), folder / "model.pt2")
    return torch.export.load(folder / "model.pt2").module()(example).tolist()


def torchscript(number, folder):
    import torch

    model, example = _model(number)
    torch.jit.script(model).save(folder / "script.pt")
    return torch.jit.load(folder / "script.pt")(example).tolist()


def data_loader_workers(number, folder):
    import torch

    loader = torch.utils.data.DataLoader(torch.arange(12) + number, batch_size=3, num_workers=2)
    return [batch.tolist() for _ in range(2) for batch in loader]


def multiprocessing_pools(number, folder):
    import multiprocessing

    results = []
    for method in ("fork", "spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            results.append(pool.starmap(pow, [(number, 2), (number, 3)]))
    return results


def asyncio_with_a_server_and_a_child(number, folder):
    import asyncio

    async def answer(reader, writer):
        child = await asyncio.create_subprocess_exec("echo", await reader.read(), stdout=-1)
        writer.write((await child.communicate())[0])
        writer.close()

    async def main():
        async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
            reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
            writer.write(await asyncio.to_thread(str(number).encode))
            writer.write_eof()
            return (await reader.read()).decode()

    return asyncio.run(main())


def ctypes_with_callbacks(number, folder):
    import ctypes

    pointer = ctypes.POINTER(ctypes.c_int)
    compare = ctypes.CFUNCTYPE(ctypes.c_int, pointer, pointer)(lambda a, b: a[0] - b[0])
    items = (ctypes.c_int * 4)(5, number, -1, 3)
    ctypes.CDLL("libc.so.6").qsort(items, 4, 4, compare)
    ctypes.pythonapi.PyLong_FromLong.restype = ctypes.py_object
    return list(items), ctypes.pythonapi.PyLong_FromLong(number) is number


def scipy_solvers(number, folder):
    import numpy
    from scipy import fft, integrate, linalg, optimize, sparse

    matrix = numpy.random.default_rng(number).random((5, 5))
    return [
        linalg.svdvals(matrix).tolist(),
        abs(fft.rfft(matrix[0])).tolist(),
        (sparse.csr_array(matrix) @ matrix[0]).tolist(),
        integrate.quad(lambda x: x**number, 0, 1)[0],
        optimize.minimize(lambda x: (x[0] - number) ** 2, [9.0], method="L-BFGS-B").x.tolist(),
    ]


def pandas_with_pyarrow(number, folder):
    import pandas

    frame = pandas.DataFrame({"key": list("abab"), "value": range(number, number + 4)})
    frame.to_parquet(folder / "frame.parquet")
    return pandas.read_parquet(folder / "frame.parquet").groupby("key").value.sum().to_dict()


def numba_functions(number, folder):
    import numba
    import numpy

    doubled = numba.njit(lambda values: values * 2)(numpy.arange(number + 1))
    return numba.njit(lambda x: x + 1)(1), doubled.tolist()


def onnxruntime_session(number, folder):
    import numpy
    import onnxruntime
    from onnxruntime.datasets import get_example

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(get_example("sigmoid.onnx"))
    return session.run(None, {"x": numpy.full((3, 4, 5), number, "float32")})[0][0, 0].tolist()


def rust_tokenizers(number, folder):
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.WordLevel(unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    trainer = trainers.WordLevelTrainer(special_tokens=["?"], show_progress=False)
    tokenizer.train_from_iterator(["a b b c c c", "a a " * number], trainer)
    return [each.ids for each in tokenizer.encode_batch(["a b", "c d"])]


QUICK = [
    torch_package,
    torch_compile,
    torch_export,
    torchscript,
    data_loader_workers,
    multiprocessing_pools,
    asyncio_with_a_server_and_a_child,
    ctypes_with_callbacks,
    scipy_solvers,
    pandas_with_pyarrow,
    numba_functions,
    onnxruntime_session,
    rust_tokenizers,
]
SLOW = [torch_compile_with_inductor]


def write_package(root):
    from torch.package import PackageExporter

    with PackageExporter(Path(root, "package.pt")) as exporter:
        exporter.extern("**")
        exporter.save_pickle("model", "pair", _model(0))


def run(workloads, number, root, place):
    """Leaves each result, or else its traceback, in ROOT/PLACE_NUMBER/WORKLOAD.json."""
    folder = Path(root, f"{place}_{number}")
    folder.mkdir()
    for workload in workloads:
        try:
            outcome = {"result": workload(number, folder)}
        except Exception:
            outcome = {"error": traceback.format_exc()}
        (folder / f"{workload.__name__}.json").write_text(json.dumps(outcome))
