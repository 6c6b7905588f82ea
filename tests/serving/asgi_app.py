"""An app that knows nothing of torch_deploy. asgi_test.py copies it, and writes `settings`."""

import asyncio
import contextlib
import ctypes
import os
import resource
import signal
import time
import uuid
from pathlib import Path

import settings
from fastapi import FastAPI, Request, WebSocket
from fastapi.responses import StreamingResponse

WORKER = uuid.uuid4().hex


def load(seed):
    if not settings.WIDTH:
        return None
    import torch

    torch.manual_seed(seed)
    return torch.nn.Linear(settings.WIDTH, settings.WIDTH).eval()


AT_IMPORT = load(1)


@contextlib.asynccontextmanager
async def lifespan(app):
    settings.start()
    yield {"model": load(2)}
    Path(f"ended.{WORKER}").touch()


app = FastAPI(lifespan=lifespan)


@app.get("/who")
async def who():
    return {
        "worker": WORKER,
        "process": int(os.readlink("/proc/self")),
        "version": settings.VERSION,
        "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
    }


@app.get("/crash")
async def crash():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(1)


@app.get("/exit")
def exit_at_once():
    os._exit(1)


@app.get("/hang")
async def hang():
    ctypes.PyDLL(None).sleep(3600)  # with the GIL


@app.get("/block")
async def block_the_loop(until: str):
    Path("blocked").touch()
    while not os.path.exists(until):
        time.sleep(0.02)


@app.get("/signal")
async def send_signal(name: str, to_parent: bool = False):
    os.kill(os.getppid() if to_parent else os.getpid(), signal.Signals[name])


@app.post("/predict")
def predict(request: Request, values: list[float]):
    import torch

    padded = torch.nn.functional.pad(torch.tensor(values), (0, settings.WIDTH - len(values)))
    return request.state.model(AT_IMPORT(padded))[:4].tolist()


@app.get("/fail")
def fail():
    raise ValueError("as asked")


@app.get("/stop_loop")
async def stop_loop():
    asyncio.get_running_loop().stop()


@app.get("/stream")
def stream(until: str):
    async def lines():
        yield "first\n"
        while not os.path.exists(until):
            await asyncio.sleep(0.02)
        yield "last\n"

    return StreamingResponse(lines())


@app.websocket("/shout")
async def shout(socket: WebSocket):
    await socket.accept()
    async for text in socket.iter_text():
        await socket.send_text(text.upper())
