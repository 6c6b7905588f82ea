"""Calls that a deadline could leave in a bad state."""

import asyncio
import contextlib
import logging
import queue
import sqlite3
import threading
import time
import weakref

import torch_deploy

events = []


def take_events():
    taken, events[:] = list(events), []
    return taken


class Bank:
    def __init__(self):
        self.db = sqlite3.connect(":memory:")
        self.db.executescript("create table money(a, b); insert into money values (10, 0)")

    @contextlib.contextmanager
    def _transfer(self):
        try:
            self.db.execute("update money set a = a - 1")
            yield
            self.db.execute("update money set b = b + 1")
            self.db.commit()
        except Exception as error:
            self.db.rollback()
            events.append(isinstance(error, torch_deploy.CallInterrupted))
            raise

    def total(self):
        return self.db.execute("select a + b from money").fetchone()[0]

    def sleep(self):
        with self._transfer():
            time.sleep(3600)

    async def wait(self):
        with self._transfer():
            await asyncio.sleep(3600)

    async def block(self):
        self.sleep()


class Stubborn:
    def catch(self, counts):
        for kind in [Exception] * counts[0] + [BaseException] * counts[1]:
            try:
                time.sleep(3600)
            except kind as error:
                events.append(type(error).__name__)
        time.sleep(3600)

    async def retry(self):
        try:
            while True:
                with contextlib.suppress(Exception):
                    await asyncio.sleep(3600)
        finally:
            events.append("ended")


class Connection:
    def __del__(self):
        time.sleep(0.05)
        events.append("whole")


class Plain:
    pass


def drop_connections():
    while True:
        events.append("made")
        Connection()


def drop_with_callbacks():
    references = []
    while True:
        references.append(weakref.ref(Plain(), lambda _: time.sleep(3600)))


class Locks:
    def __init__(self):
        self.jobs, self.event = queue.Queue(), threading.Event()
        self.semaphore, self.condition = threading.Semaphore(), threading.Condition()
        self.handler = logging.Handler()
        self.handler.emit = id
        self.lock = threading.Lock()

    def use(self, kind):
        if kind == "queue":
            self.jobs.put(1)
            self.jobs.get()
        elif kind == "event":
            self.event.set()
            self.event.wait()
        elif kind == "semaphore":
            with self.semaphore:
                pass
        elif kind == "condition":
            with self.lock, self.condition:
                self.condition.wait(0)
        else:
            self.handler.handle(logging.makeLogRecord({}))

    def spin(self, kind):
        while True:
            self.use(kind)

    def are_free(self, kind):
        """From another thread, as some of them are reentrant."""
        thread = threading.Thread(target=self.use, args=(kind,), daemon=True)
        thread.start()
        thread.join(30)
        return not thread.is_alive()
