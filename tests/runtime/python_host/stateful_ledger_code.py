"""Replicas for stateful_test.py that need no torch, so that new interpreters start quickly."""

import asyncio

import torch_deploy


class Ledger:
    """Each answer has the caller's ticket, the updates that the replica has had, and its index."""

    def __init__(self):
        self.updates = ()

    def add(self, ticket):
        self.updates += (ticket,)

    def __call__(self, ticket):
        return ticket, self.updates, torch_deploy.interpreter_index()

    def rows(self, tickets):
        return list(map(self, tickets))

    def repeat(self, ticket):
        self.ticket = ticket  # Another stream on this replica would change it.
        for _ in range(3):
            yield self(self.ticket)

    async def later(self, ticket):
        await asyncio.sleep(0.001)
        return self(ticket)


class Stage:
    def __init__(self, rows):
        self.rows = rows

    def __call__(self, ticket):
        return self.rows([ticket])[0]

    async def later(self, ticket):
        return (await self.rows.submit([ticket]))[0]
