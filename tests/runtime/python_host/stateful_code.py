"""What stateful_test.py runs in the interpreters."""

import asyncio
import time

from tests.runtime.python_host import modes_code

MODES = [name for name in modes_code.MODES if "device" not in name]


class Model:
    def __call__(self, tickets, mode, seconds):
        modes_code.runs.extend(tickets.tolist())
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            with modes_code.MODES[mode]():
                pass
        return tickets * 2

    def count_from(self, ticket, mode):
        with modes_code.MODES[mode]():
            inside, self.counter = modes_code.state(), ticket.clone()
            for _ in range(3):
                yield self.counter  # Another stream on this replica would spoil it.
                assert modes_code.state() == inside
                self.counter += 1

    async def later(self, tickets, mode, seconds):
        modes_code.runs.extend(tickets.tolist())
        with modes_code.MODES[mode]():
            inside = modes_code.state()
            await asyncio.sleep(seconds)
            assert modes_code.state() == inside
        return tickets * 2

    async def count_later(self, ticket, mode):
        with modes_code.MODES[mode]():
            inside = modes_code.state()
            for step in range(3):
                await asyncio.sleep(0)
                yield ticket + step
                assert modes_code.state() == inside


_notes = []


def note(ticket):
    """Returns a digest of all the tickets so far, and of their order."""
    _notes.append(ticket)
    return hash(tuple(_notes))
