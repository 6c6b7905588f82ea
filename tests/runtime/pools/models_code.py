"""Replicas that need no torch, so that their interpreters start quickly."""

import asyncio
import contextlib
import contextvars
import itertools
import logging
import os
import time

import torch_deploy

settings = {}
request = contextvars.ContextVar("request", default=None)
events = []


def index():
    return torch_deploy.interpreter_index()


def set_up(**values):
    settings.update(values)


def initialize(name):
    settings.setdefault("order", []).append(name)


def note(name):
    initialize(name)
    return settings["order"]


def get_settings():
    return settings


def take_events():
    taken, events[:] = list(events), []
    return taken


def log_failure():
    try:
        {}["missing"]
    except KeyError:
        extra = {"request": 7, "tags": ["a"], "odd": {1, 2}, "ratio": float("nan")}
        logging.getLogger("app").exception("It %s", "failed", extra=extra)


class Model:
    def __init__(self, factor=2, forbidden=""):
        if os.path.exists(forbidden):
            raise FileExistsError(forbidden)
        initialize("factory")
        self.factor, self.active, self.most_active = factor, 0, 0
        self.is_released = asyncio.Event()

    def __call__(self, number, seconds=0):
        if seconds:
            time.sleep(seconds)
        return number * self.factor

    def rows(self, numbers):
        return [number * self.factor for number in numbers]

    def add(self, amount, *ballast):
        self.factor += amount

    def add_and_refuse(self, amount, indexes):
        self.add(amount)
        if index() in indexes:
            raise ValueError("refused")

    def get_next(self):
        self.factor += 100
        return self.factor

    def count(self, name):
        request.set(name)
        for number in itertools.count():
            yield request.get(), number

    async def later(self, number, seconds=0):
        request.set(number)
        self.active += 1
        self.most_active = max(self.most_active, self.active)
        try:
            await asyncio.sleep(seconds)
            return request.get() * self.factor
        finally:
            await asyncio.sleep(0)
            self.active -= 1
            events.append(number)

    async def note_later(self, name):
        await asyncio.sleep(0.001 * index())
        initialize(name)

    async def in_thread(self, wait):
        self.active += 1
        await asyncio.to_thread(wait)
        return "done"

    @contextlib.asynccontextmanager
    async def _lingering(self):
        self.active += 1
        try:
            yield
        finally:
            await asyncio.sleep(0.2)
            self.active -= 1

    async def linger(self):
        async with self._lingering():
            await asyncio.sleep(3600)

    async def linger_in_stream(self):
        async with self._lingering():
            yield self.active

    async def later_rows(self, numbers):
        await asyncio.sleep(0.001)
        return self.rows(numbers)

    async def count_later(self, name, limit=1000):
        request.set(name)
        task = asyncio.current_task()
        try:
            for number in range(limit):
                await asyncio.sleep(0)
                assert asyncio.current_task() is task
                yield request.get(), number
            raise KeyError(name)
        finally:
            await asyncio.sleep(0)
            events.append(name)

    async def until_released(self):
        await self.is_released.wait()
        return "released"

    def release(self):
        self.is_released.set()

    async def block(self, wait):
        await asyncio.sleep(0)
        await asyncio.gather(self._run(wait))

    async def _run(self, wait):
        wait()


async def load_later(factor):
    await asyncio.sleep(0.001)
    return Model(factor)


async def raise_later(error):
    await asyncio.sleep(0.001)
    raise error


async def echo_over_socket(text):
    async def serve(reader, writer):
        writer.write(await reader.readline())
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        writer.write(await asyncio.to_thread(f"{text}\n".encode))
        answer = await reader.readline()
        writer.close()
    return answer.decode().strip()


async def start_in_background(path):
    async def work():
        await asyncio.sleep(0.05)
        path.write_text("ran")
        try:
            await asyncio.sleep(3600)
        finally:
            path.write_text("cancelled")

    settings["task"] = asyncio.create_task(work())


def be_stuck(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        try:  # noqa: SIM105
            time.sleep(0.05)
        except BaseException:
            pass


def make_counter(start):
    return itertools.count(start).__next__, lambda: start
