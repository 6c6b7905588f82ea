"""Stages that call other stages through the pool."""

import asyncio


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
