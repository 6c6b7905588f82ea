"""app.py with more routes, where a worker joins the requests that it has, as a library does."""

import asyncio
from collections.abc import Callable
from typing import Any

from benchmarks.asgi import batch_functions
from benchmarks.asgi.app import Body, app

_SECONDS_TO_WAIT = 0.001


def _add_route(function: Callable[[list[str]], Any]) -> None:
    waiting: list[tuple[str, asyncio.Future[object]]] = []

    def run() -> None:
        texts, futures = zip(*waiting, strict=True)
        waiting.clear()
        for future, row in zip(futures, function(list(texts)), strict=True):
            future.set_result(row)

    @app.post(f"/{function.__name__}/batched", response_model=None)
    async def joined(body: Body) -> object:
        loop = asyncio.get_running_loop()
        if not waiting:
            loop.call_later(_SECONDS_TO_WAIT, run)
        waiting.append((body.decode(), future := loop.create_future()))
        return await future


_add_route(batch_functions.embed)
_add_route(batch_functions.classify)
