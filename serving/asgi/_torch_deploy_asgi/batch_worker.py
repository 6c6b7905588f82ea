"""A batch interpreter's part. It starts the app as a worker does, but takes no connections.

The import and the lifespan run on the interpreter's own thread, as the batches then do, so these
have the modes that the app has set in torch. Between the two ends of the lifespan, the event loop
runs the app's background tasks on another thread.
"""

import asyncio
import contextlib
import importlib
import logging
import threading
import urllib.parse
from typing import Any

import torch_deploy
import uvicorn

from _torch_deploy_asgi.batch_calls import Definitions
from _torch_deploy_asgi.member import STARTED_MESSAGE, Member
from _torch_deploy_asgi.settings import Settings
from _torch_deploy_asgi.worker_table import State

_definitions = Definitions()
_life = contextlib.ExitStack()


def start(settings: Settings) -> None:
    index = torch_deploy.interpreter_index() or 0
    member = Member(settings, settings.batch_rows[index], settings.batch_numbers[index])
    member.row.state = State.STARTING
    config = uvicorn.Config(**settings.uvicorn)
    logging.getLogger("uvicorn.error").addFilter(lambda record: record.msg != STARTED_MESSAGE)
    _definitions.install()
    with contextlib.ExitStack() as stack:
        stack.enter_context(member)
        runner = stack.enter_context(asyncio.Runner(loop_factory=config.get_loop_factory()))
        loop = runner.get_loop()
        lifespan = loop.run_until_complete(_start_app(config))
        stack.callback(lambda: loop.run_until_complete(lifespan.shutdown()))
        member.finish_loading()
        background = threading.Thread(target=loop.run_forever, name="event loop", daemon=True)
        background.start()
        stack.callback(background.join)
        stack.callback(loop.call_soon_threadsafe, loop.stop)
        member.wait_until_shared()
        _life.push(stack.pop_all())


async def _start_app(config: uvicorn.Config) -> Any:
    config.load()
    lifespan = config.lifespan_class(config)
    await lifespan.startup()
    if lifespan.should_exit:
        raise RuntimeError("The app's lifespan has failed in a batch interpreter.")
    return lifespan


def stop() -> None:
    _life.close()


class _Functions:
    """It has each batched function, undecorated, under its quoted name."""

    def __getattr__(self, quoted: str) -> Any:
        name = urllib.parse.unquote(quoted)
        if name not in _definitions.by_name:
            importlib.import_module(name.partition(":")[0])
        if name not in _definitions.by_name:
            raise LookupError(
                f"A batch interpreter has no batched function {name}. Apply the decorator where"
                " the function is defined, so that importing its module makes it."
            )
        setattr(self, quoted, _definitions.by_name[name])
        return _definitions.by_name[name]


functions = _Functions()
