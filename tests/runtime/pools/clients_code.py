"""Stages that call other stages through the pool."""

import asyncio
import concurrent.futures


class Stage:
    def __init__(self, inner):
        self.inner = inner

    def __call__(self, *args):
        return self.inner(*args)

    def call(self, name, *args):
        return self.inner.attr(name)(*args)

    def fan_out(self, rows):
        futures = [self.inner.submit([row]) for row in rows]
        return [future.result()[0] for future in futures]

    async def gather(self, numbers):
        return await asyncio.gather(*map(self.inner.submit, numbers))

    def relay(self, name):
        yield from self.inner.attr("count").stream(name)

    async def collect(self, name, count):
        with self.inner.attr("count_later").stream(name) as stream:
            return [await anext(stream) for _ in range(count)]

    def submit_and_wait(self, *args):
        return self.inner.submit(*args).result()

    async def await_call(self, *args):
        return await self.inner.submit(*args)

    async def await_later(self, *args):
        future = self.inner.submit(*args)
        await asyncio.sleep(3600)
        return await future

    async def call_in_thread(self, *args):
        return await asyncio.to_thread(self.inner, *args)

    async def gather_twice(self, *args):
        return await asyncio.gather(self.await_call(*args), self.await_call(*args))

    def set_inner(self, inner):
        self.inner = inner

    async def recurse(self, depth):
        return depth and 1 + await self.inner.attr("recurse").submit(depth - 1)

    def wait_an_item_later(self, how):
        future = self.inner.submit(1)
        yield
        if how == "wait":
            concurrent.futures.wait([future])
        yield future.result()


def call_at_once(client):
    return [client(1)]
