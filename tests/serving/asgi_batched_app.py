"""An app with batched functions. asgi_batched_test.py copies it, and writes `settings`."""

import asyncio
import contextlib
import ctypes
import multiprocessing
import os
import resource
import time
import uuid
from pathlib import Path

import numpy
import settings
import torch_deploy
from fastapi import FastAPI, HTTPException

INTERPRETER = uuid.uuid4().hex
AT_IMPORT = settings.VERSION
state = {}


def _wait_for(file):
    while not os.path.exists(file):
        time.sleep(0.01)


@torch_deploy.batched(max_batch=64, max_wait=0)
def describe(texts):
    if "hold" in texts:
        Path("holding").touch()
        _wait_for("released")
    if "raise" in texts:
        raise HTTPException(418, "as asked")
    if "exit" in texts:
        os._exit(1)
    if "hang" in texts:
        ctypes.PyDLL(None).sleep(3600)  # with the GIL
    if "crash" in texts:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(1)
    found = {"batch": texts, "ran_in": INTERPRETER, "versions": [AT_IMPORT, state["version"]]}
    return [found | {"text": text, "ticks": state["ticks"]} for text in texts]


@torch_deploy.batched
def double(rows):
    return 2 * rows


@torch_deploy.batched()
def double_twice(rows):
    return double(double(rows))


async def tick():
    while True:
        await asyncio.sleep(0.01)
        state["ticks"] += 1


@contextlib.asynccontextmanager
async def lifespan(app):
    settings.start()
    state.update(version=settings.VERSION, ticks=0)
    await describe.submit(["warm-up"])
    ticking = asyncio.create_task(tick())
    yield
    ticking.cancel()
    Path(f"ended.{multiprocessing.current_process().name}").touch()


app = FastAPI(lifespan=lifespan)


@app.get("/who")
async def who():
    return INTERPRETER


@app.get("/async")
async def on_the_loop(text: str):
    future = describe.submit([text])
    Path(f"sent.{text}").touch()
    (row,) = await future
    return row | {"worker": INTERPRETER}


@app.get("/def")
def in_a_thread(text: str):
    future = describe.submit([text])
    Path(f"sent.{text}").touch()
    return future.result()[0] | {"worker": INTERPRETER}


@app.get("/blocking")
async def blocking_the_loop(text: str):
    (row,) = describe.submit([text]).result()
    assert describe([text])[0]["ran_in"] == row["ran_in"]
    return row


@app.get("/own_loop")
def on_another_loop(text: str):
    async def ask():
        return await describe.submit([text])

    return asyncio.run(ask())[0]


@app.get("/impatient")
async def give_up(text: str):
    with contextlib.suppress(TimeoutError):
        return await asyncio.wait_for(describe.submit([text]), 0.05)


@app.get("/arrays")
async def arrays():
    rows = numpy.arange(6).reshape(3, 2)
    results = await asyncio.gather(double.submit(rows), double_twice.submit(rows[:1]))
    return [each.tolist() for each in results]


@app.get("/large_arrays")
async def large_arrays():
    for _ in range(100):
        await double.submit(numpy.ones((1, 1 << 17)))
