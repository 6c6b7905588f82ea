"""@torch_deploy.batched: under `torch-deploy serve`, and anywhere else."""

import asyncio
import contextlib
import functools
import json
import pickle
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch_deploy

from tests.serving.asgi_clients import SERVING, ask, connection, get, start, write_app
from tests.serving.servers import free_port, memory_mib

LATE_APP = """
import fastapi
app = fastapi.FastAPI()

@app.get("/late")
async def late():
    import library
    return [library.HERE, *await library.where.submit([0])]

@app.get("/undefined")
def undefined():
    import library, torch_deploy
    try:
        torch_deploy.batched()(library.plain)([0])
    except LookupError as error:
        return str(error)

@app.get("/twice")
def twice():
    import importlib, library
    try:
        importlib.reload(library)
    except TypeError as error:
        return str(error)
"""
LIBRARY = """
import torch_deploy, uuid
HERE = uuid.uuid4().hex

@torch_deploy.batched
def where(rows):
    return [HERE] * len(rows)

def plain(rows):
    return rows
"""


def write_batched_app(folder, **settings):
    write_app(folder, **settings)
    shutil.copyfile(Path(__file__).with_name("asgi_batched_app.py"), folder / "app.py")


@pytest.fixture
def serve(programs, tmp_path):
    write_batched_app(tmp_path)
    command = [programs / "torch-deploy", "serve", "app:app", "--interpreters=2", "--port=0"]
    return lambda *options: start(tmp_path, *command, *options)


def answer(port, path):
    status, _, body = ask(port, path)
    assert status == 200, body
    return json.loads(body)


def status_of(port, path):
    with contextlib.suppress(OSError):
        return ask(port, path)[0]


def test_the_calls_of_all_workers_join_and_each_gets_its_own_rows(serve, tmp_path):
    with serve("--batch-interpreters=1") as server, contextlib.ExitStack() as stack:
        port, threads = server.wait_for_log(SERVING), stack.enter_context(ThreadPoolExecutor(9))
        stack.callback((tmp_path / "released").touch)
        assert server.log().count("Application startup complete") == 2
        clients = [stack.enter_context(connection(port)) for _ in range(8)]
        first = answer(port, "/blocking?text=first")
        held = threads.submit(answer, port, "/async?text=hold")
        server.wait_until((tmp_path / "holding").exists)
        assert answer(port, "/impatient?text=withdrawn") is None
        texts = [f"text{number}" for number in range(8)]
        paths = [f"/{('async', 'def')[at // 4]}?text={text}" for at, text in enumerate(texts)]
        asked = threads.map(get, clients, paths)
        server.wait_until(lambda: len(list(tmp_path.glob("sent.text*"))) == 8)
        (tmp_path / "released").touch()
        rows = list(asked)
        assert held.result()["batch"] == ["hold"]
        assert [row["text"] for row in rows] == texts
        assert all(sorted(row["batch"]) == texts for row in rows)
        workers = {row["worker"] for row in rows}
        assert len(workers) == 2 and first["ran_in"] not in workers
        assert answer(port, "/own_loop?text=x")["ran_in"] == first["ran_in"]
        # The tasks that the lifespan has started go on.
        server.wait_until(lambda: answer(port, "/def?text=x")["ticks"] > first["ticks"])
        assert answer(port, "/arrays") == [[[0, 2], [4, 6], [8, 10]], [[0, 4]]]
        assert [status_of(port, f"/{kind}?text=raise") for kind in ("async", "def")] == [418, 418]

        server.process.send_signal(signal.SIGUSR1)
        server.wait_for_log(r"app:describe has had \d+ calls in \d+ batches")
        server.process.terminate()
        assert server.status() == 0
        assert {file.suffix for file in tmp_path.glob("ended.*")} == {
            f".SpawnProcess-{number}" for number in (1, 2, 3)
        }


def test_the_arrays_of_arguments_and_results_are_freed(serve):
    with serve("--interpreters=1") as server:
        answer(port := server.wait_for_log(SERVING), "/arrays")
        before = memory_mib(server.process.pid)
        for _ in range(3):  # In all, 300 MiB cross each way.
            answer(port, "/large_arrays")
        server.wait_until(lambda: memory_mib(server.process.pid) < before + 100)


def test_no_call_fails_while_workers_retire_and_the_app_is_reloaded(serve, tmp_path):
    def ask_until_reloaded(kind):
        workers = set()
        while (row := answer(port, f"/{kind}?text={kind}"))["versions"] == [1, 1]:
            assert row["text"] == kind
            workers.add(row["worker"])
            if len(workers) > 2:
                (tmp_path / "replaced").touch()
        return row["versions"]

    with serve("--limit-max-requests=20") as server, ThreadPoolExecutor() as threads:
        port = server.wait_for_log(SERVING)
        loads = [threads.submit(ask_until_reloaded, kind) for kind in ("async", "def")]
        server.wait_until(lambda: (tmp_path / "replaced").exists() or loads[0].done())
        write_batched_app(tmp_path, version=22)
        server.process.send_signal(signal.SIGHUP)
        assert [load.result() for load in loads] == [[22, 22]] * 2
        server.wait_for_log("The old workers have ended")


def test_a_batch_that_exits_crashes_or_hangs_fails_and_later_ones_run(serve):
    def row_from_another(old):
        with contextlib.suppress(OSError):
            status, _, body = ask(port, "/async?text=x")
            return (
                status == 200 and json.loads(body)["ran_in"] != old["ran_in"] and json.loads(body)
            )

    options = "--interpreters=1", "--timeout-worker-healthcheck=5"
    with serve(*options) as server:
        port = server.wait_for_log(SERVING)
        row = answer(port, "/async?text=x")
        for fault in "exit", "crash", "hang":
            assert status_of(port, f"/async?text={fault}") != 200
            old, row = row, server.wait_until(functools.partial(row_from_another, row))
            assert (row["worker"] == old["worker"]) == (fault == "exit")
        assert "has a batch interpreter that has not answered" in server.log()


def test_the_server_ends_if_a_batch_interpreter_cannot_start(serve, tmp_path):
    fails = "import multiprocessing as m\n assert m.current_process()._identity < (3,), 'as asked'"
    write_batched_app(tmp_path, start=fails)
    with serve() as server:
        assert server.status() == 1
        assert "as asked" in server.log() and "A batch interpreter cannot start" in server.log()


def test_a_function_may_be_defined_late_but_only_once_and_by_an_import(serve, tmp_path):
    (tmp_path / "app.py").write_text(LATE_APP)
    (tmp_path / "library.py").write_text(LIBRARY)
    with serve("--interpreters=1") as server:
        port = server.wait_for_log(SERVING)
        worker, batch_interpreter = answer(port, "/late")
        assert worker != batch_interpreter
        assert "has no batched function library:plain" in answer(port, "/undefined")
        assert "Two batched functions have the name library:where" in answer(port, "/twice")


@pytest.mark.parametrize("host", ["uvicorn", "torch_deploy serve --batch-interpreters=0"])
def test_without_batch_interpreters_it_runs_in_the_worker(programs, tmp_path, host):
    write_batched_app(tmp_path)
    port = free_port()
    command = programs / "python", "-m", *host.split(), "app:app", f"--port={port}"
    with start(tmp_path, *command) as server:
        server.wait_until(lambda: status_of(port, "/who"))
        for kind in "async", "def", "blocking", "own_loop":
            assert answer(port, f"/{kind}?text=x")["ran_in"] == answer(port, "/who")
        assert status_of(port, "/async?text=raise") == 418


def test_cuda_graphs_are_refused_without_a_gpu(serve):
    with serve("--cuda-graphs") as server:
        assert server.status() == 1
        assert "--cuda-graphs needs a GPU" in server.log()


@torch_deploy.batched(max_batch=4, pad=torch_deploy.Pad({"input_ids": 0}))
def inverses(numbers):
    """Its own docstring."""
    return [1 / number for number in numbers]


def test_in_a_plain_process_it_simply_runs():
    async def awaited():
        return await asyncio.gather(inverses.submit([2]), inverses.submit(numbers=[4]))

    assert inverses([1, 2]) == inverses.submit([1, 2]).result() == [1, 0.5]
    assert asyncio.run(awaited()) == [[0.5], [0.25]]
    assert isinstance(inverses.submit([0]).exception(), ZeroDivisionError)
    assert inverses.__doc__ == "Its own docstring."
    assert pickle.loads(pickle.dumps(inverses)) is inverses


class Model:
    def predict(self, rows):
        return rows

    __call__ = predict


def make_nested():
    def nested(rows):
        return rows

    return nested


async def coroutine(rows):
    return rows


def generator(rows):
    yield rows


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (make_nested(), "top level of a module, and make_nested.<locals>.nested is not"),
        (lambda rows: rows, "top level of a module"),
        (Model.predict, "top level of a module"),
        (Model().predict, "top level of a module"),
        (Model(), "top level of a module"),
        (Model, "top level of a module"),
        (functools.partial(generator), "top level of a module"),
        (coroutine, "plain `def`"),
        (generator, "plain `def`"),
        (inverses, "batched already"),
    ],
)
def test_what_other_interpreters_could_not_run_is_refused(function, message):
    with pytest.raises(TypeError, match=message):
        torch_deploy.batched()(function)


@pytest.mark.parametrize(
    "options",
    [
        {"max_batch": 0},
        {"max_batch": "8"},
        {"max_wait": -1},
        {"max_wait": float("nan")},
        {"max_rows": 0},
        {"batch_args": []},
        {"pad": {"input_ids": 0}},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        torch_deploy.batched(**options)
