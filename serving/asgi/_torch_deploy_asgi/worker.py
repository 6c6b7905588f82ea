"""An interpreter's part: uvicorn, paused between the app's start-up and its first request."""

import asyncio
import atexit
import contextlib
import os
import socket
from typing import Any

import torch_deploy
import uvicorn
from uvicorn.lifespan.on import LifespanOn

# For so long after a stop, an open connection may still bring a request, which then closes it.
_LAME_DUCK_SECONDS = 1


class Worker:
    """Its construction loads the app, so the pool then finds the models and shares them."""

    def __init__(self, app: str, descriptors: list[int]) -> None:
        self._models = torch_deploy.AllModels()
        config = uvicorn.Config(app, timeout_lame_duck=_LAME_DUCK_SECONDS)
        # The import comes first, as in uvicorn's own command: an app may run a loop of its own.
        config.load()
        self._runner = asyncio.Runner(loop_factory=config.get_loop_factory())
        self._loop = self._runner.get_loop()
        self._server = uvicorn.Server(config)
        self._server.capture_signals = contextlib.nullcontext  # They are the host's.
        has_started = self._loop.create_future()
        self._may_listen = may_listen = self._loop.create_future()

        class PausingLifespan(LifespanOn):
            async def startup(self) -> None:
                await super().startup()
                if self.should_exit:
                    raise RuntimeError("The app's lifespan has failed, as logged above.")
                has_started.set_result(None)
                await may_listen

        config.lifespan_class = PausingLifespan
        self._listener = socket.socket(
            fileno=os.dup(descriptors[torch_deploy.interpreter_index() or 0])
        )
        self._serving = self._loop.create_task(self._server.serve([self._listener]))
        atexit.register(self._close)
        self._run_until_first(has_started, self._serving)

    def serve(self, stop: socket.socket) -> None:
        """Until `stop` can be read, and the open requests have been answered."""
        self._may_listen.set_result(None)
        with stop:
            self._run_until_first(self._loop.create_task(self._drain_after(stop)), self._serving)

    async def _drain_after(self, stop: socket.socket) -> None:
        stop.setblocking(False)
        await self._loop.sock_recv(stop, 1)
        while not self._server.started:
            await asyncio.sleep(0)
        # uvicorn would accept until its last moment, and then drop the newest connections.
        # Closing at once would likewise drop those that asyncio has accepted in this very turn.
        self._loop.remove_reader(self._listener)
        await asyncio.sleep(0)
        for server in self._server.servers:
            server.close()
        self._server.should_exit = True
        await self._serving

    def _run_until_first(self, *futures: asyncio.Future[Any]) -> None:
        done, _ = self._runner.run(asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED))
        for future in done:
            future.result()

    def _close(self) -> None:
        if not self._serving.done():  # Another interpreter could not load the app.
            self._runner.run(self._server.lifespan.shutdown())
        self._runner.close()
        self._listener.close()
