"""What apps do that depends on how their workers are run. Each route returns what it has seen."""

import asyncio
import contextlib
import gc
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import prometheus_client
import prometheus_client.multiprocess
from fastapi import FastAPI, Request

WORKER = uuid.uuid4().hex
HITS = prometheus_client.Counter("hits", "", ["label"])
jobs = asyncio.Queue()


async def work():
    while True:
        (await jobs.get()).set_result("done")


task_from_import = asyncio.get_event_loop().create_task(work())


def note_sigterm(number, frame):
    Path(f"sigterm.{WORKER}").touch()
    uvicorns_handler(number, frame)


uvicorns_handler = signal.signal(signal.SIGTERM, note_sigterm)


async def download():
    await asyncio.sleep(0.5)
    Path("weights").touch()


@contextlib.asynccontextmanager
async def lifespan(app):
    """Each worker waits for the other to begin, and one waits for a task of the other."""
    Path(f"began.{WORKER}").touch()
    while len(list(Path().glob("began.*"))) < 2:
        await asyncio.sleep(0.02)
    try:
        os.mkdir("claimed")
        app.state.task = asyncio.create_task(download())
    except FileExistsError:
        while not os.path.exists("weights"):
            await asyncio.sleep(0.02)
    yield {"from_lifespan": "state"}
    Path(f"ended.{WORKER}").touch()


app = FastAPI(lifespan=lifespan)


def make_app():
    return app


@app.get("/who")
async def who():
    return {"worker": WORKER}


@app.get("/pid")
async def pid():
    return os.getpid()


@app.get("/name")
async def name():
    return multiprocessing.current_process().name


@app.get("/job")
async def job():
    jobs.put_nowait(future := asyncio.get_running_loop().create_future())
    return await future


@app.get("/surroundings")
async def surroundings(request: Request):
    return [
        type(asyncio.get_running_loop()).__module__,
        threading.current_thread() is threading.main_thread(),
        multiprocessing.parent_process() is not None,
        request.state.from_lifespan,
        os.environ.get("TENANT"),
        sys.argv[-1],
        logging.getLogger("uvicorn.error").level,
        gc.get_threshold(),
        len(logging.getLogger().handlers),
    ]


@app.get("/request")
async def request_as_seen(request: Request):
    scope = request.scope
    return [scope["scheme"], scope["root_path"], scope["path"], (scope["client"] or [None])[0]]


@app.get("/children")
async def children():
    async def status_of(number):
        child = await asyncio.create_subprocess_exec("/bin/sh", "-c", f"exit {number}")
        return await child.wait()

    return await asyncio.gather(*map(status_of, range(6)))


@app.get("/child_in_a_thread")
def child_in_a_thread():
    """Its descriptors, and the signals that it has blocked."""
    script = "echo /proc/self/fd/*; exec grep SigBlk /proc/self/status"
    return subprocess.check_output(["/bin/sh", "-c", script], text=True)


@app.get("/process_pool")
def process_pool():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(abs, -3).result()


@app.get("/hit")
def hit():
    HITS.labels(multiprocessing.current_process().name).inc()


@app.get("/hits")
def hits():
    registry = prometheus_client.CollectorRegistry()
    prometheus_client.multiprocess.MultiProcessCollector(registry)
    return sorted(sample.value for metric in registry.collect() for sample in metric.samples)
