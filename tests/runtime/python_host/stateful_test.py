"""Several threads use one pool in every way at once. Each call ends, once, with its own answer."""

import collections
import concurrent.futures
import contextlib
import itertools
import operator
import random
import threading

import pytest
import torch
import torch_deploy

from tests.runtime.python_host import modes_code, stateful_code
from tests.runtime.python_host.stateful_ledger_code import Ledger, Stage

LONG = 120
_tickets = itertools.count()


class User:
    def __init__(self, rng, pool, model):
        self.rng, self.pool, self.model = rng, pool, model
        self.futures, self.endings = {}, collections.Counter()

    def request(self):
        """A ticket that no other call has, a mode to work in, and how long to work."""
        ticket = torch.tensor([next(_tickets)])
        return ticket, self.rng.choice(stateful_code.MODES), self.rng.choice([0, 0, 0.001, 0.004])

    def call(self):
        ticket, *rest = self.request()
        assert self.model(ticket, *rest) == ticket * 2

    def call_with_deadline(self):
        ticket, *rest = self.request()
        with contextlib.suppress(TimeoutError):
            hurried = self.model.with_options(timeout=self.rng.random() * 0.005)
            assert hurried(ticket, *rest) == ticket * 2

    def submit(self, model=None):
        ticket, *rest = self.request()
        future = (model or self.model).submit(ticket, *rest)
        self.futures[future] = ticket.item()
        ticket.fill_(-1)
        future.add_done_callback(lambda done: self.endings.update([done]))
        return future

    def submit_batched(self):
        self.submit(self.model.fast)

    def cancel(self):
        future = self.rng.choice([self.submit, lambda: self.submit(self.model.fast)])()
        interrupt = self.rng.random() < 0.5
        if future.cancel(interrupt=interrupt):
            assert future.cancelled()
            if not interrupt:
                self.model.never_ran.append(self.futures[future])

    def call_all(self):
        ticket, *rest = self.request()
        answers = self.model.with_options(timeout=LONG).call_all(ticket, *rest)
        assert answers in ([ticket * 2] * 2, [ticket * 2] * 3)

    def update(self):
        note = self.pool.lookup(stateful_code.note).with_options(timeout=LONG)
        assert len(set(note.update(next(_tickets)))) == 1

    def submit_with_priority(self):
        self.submit(self.model.with_options(priority=self.rng.randint(-1, 1)))

    def submit_to_one_interpreter(self):
        self.submit(self.model.placed)

    def call_through_client(self):
        ticket, *rest = self.request()
        try:
            assert (
                self.pool.submit(operator.call, self.model.inner, ticket, *rest).result()
                == ticket * 2
            )
        except torch_deploy.PoolError as error:
            if "client's call cannot run" not in str(error):
                raise

    def lease(self):
        ticket, *rest = self.request()
        with self.pool.acquire(LONG) as python:
            assert python.local(self.model)(ticket, *rest) == ticket * 2
            assert python.lookup(f"{modes_code.__name__}:state")() == self.model.first_state
            self.call()

    def stream(self):
        ticket, mode, _ = self.request()
        with self.model.attr("count_from").stream(ticket, mode) as stream:
            items = list(itertools.islice(stream, self.rng.randint(0, 4)))
            assert self.pool.submit(modes_code.state).result() == self.model.first_state
        assert items == [ticket + step for step in range(3)][: len(items)]

    def reload(self):
        if self.rng.random() < 0.1:
            self.model.reload()

    def await_coroutine(self):
        ticket, *rest = self.request()
        with contextlib.suppress(TimeoutError):
            timeout = self.rng.choice([LONG, self.rng.random() * 0.005])
            later = self.model.concurrent.attr("later").with_options(timeout=timeout)
            assert later(ticket, *rest) == ticket * 2

    def submit_coroutine(self):
        future = self.submit(self.model.concurrent.attr("later"))
        if self.rng.random() < 0.3:
            future.cancel(interrupt=True)

    def stream_concurrently(self):
        ticket, mode, _ = self.request()
        with self.model.concurrent.attr("count_later").stream(ticket, mode) as stream:
            items = list(itertools.islice(stream, self.rng.randint(0, 4)))
            self.call()
        assert items == [ticket + step for step in range(3)][: len(items)]

    def map(self):
        offset = next(_tickets)
        results = self.pool.map(lambda x: x + offset, range(5), chunksize=2, buffersize=2)
        assert list(results) == list(range(offset, offset + 5))

    def resize(self):
        if self.rng.random() < 0.05:
            self.pool.resize(self.rng.choice([2, 3]))

    def look(self):
        assert all(stack.startswith('  File "') for stack in self.pool.stacks() if stack)
        stats = self.model.stats()
        assert stats.failed <= stats.calls >= stats.run_seconds.count

    def act(self, count):
        actions = [self.call, self.call_with_deadline, self.submit, self.submit_batched]
        actions += [self.cancel, self.call_all, self.lease, self.stream, self.reload]
        actions += [self.await_coroutine, self.submit_coroutine, self.stream_concurrently]
        actions += [self.map, self.resize, self.look]
        actions += [self.update, self.submit_with_priority, self.call_through_client]
        actions += [self.submit_to_one_interpreter]
        for _ in range(count):
            self.rng.choice(actions)()

    def check_futures(self):
        assert self.endings == dict.fromkeys(self.futures, 1)
        for future, ticket in self.futures.items():
            assert future.cancelled() or future.result(0).tolist() == [ticket * 2]


def test_every_call_ends_once_with_its_own_answer(seeded):
    def check(rng):
        with torch_deploy.Pool(2, inference_mode=rng.random() < 0.3) as pool:
            model = pool.replicate(stateful_code.Model)
            model.fast, model.never_ran = model.batched(3, 0.002), []
            model.inner = model.fast.client()
            model.concurrent = pool.replicate(stateful_code.Model, concurrency=3)
            model.placed = pool.replicate(stateful_code.Model, interpreters=[1])
            model.first_state = pool.submit(modes_code.state).result()
            users = [User(random.Random(rng.random()), pool, model) for _ in range(4)]
            with concurrent.futures.ThreadPoolExecutor(len(users)) as threads:
                list(threads.map(User.act, users, [40] * len(users), timeout=LONG))
                assert pool.lookup(modes_code.state).call_all() == [model.first_state] * pool.size
                ran = collections.Counter(
                    itertools.chain(*pool.lookup(modes_code.take_runs).call_all())
                )
                assert not [ticket for ticket in model.never_ran if ticket in ran]
                assert all(ran[ticket] <= 1 for user in users for ticket in user.futures.values())

                acting = [threads.submit(user.act, 10**9) for user in users]
                threading.Event().wait(rng.random() * 0.05)
                pool.close()
                for each in acting:
                    assert isinstance(each.exception(LONG), torch_deploy.PoolClosed), each.result()
        for user in users:
            user.check_futures()

    seeded(check, 4)


class Ledgers:
    """A pool whose interpreters come and go, and all that its users have seen."""

    def __init__(self, pool):
        self.pool = pool
        self.everywhere = pool.replicate(Ledger)
        self.placed = pool.replicate(Ledger, interpreters=[1], concurrency=2)
        rows = self.everywhere.attr("rows").batched(4).with_options(priority=1)
        self.stage = pool.replicate(Stage, (rows.client(),), concurrency=2)
        # For each ledger: the updates that have returned, and the histories that answers have had.
        self.updates = {self.everywhere: [], self.placed: []}
        self.histories = {self.everywhere: set(), self.placed: set()}
        self.counts = collections.Counter()

    def ask(self, ledger, call, *, may_be_stale=False):
        ticket, known = next(_tickets), set(self.updates[ledger])
        answered, history, index = call(ticket)
        assert answered == ticket and (may_be_stale or known <= set(history))
        assert index == 1 or ledger is self.everywhere
        self.histories[ledger].add(history)

    def call(self, rng):
        ledger = rng.choice(list(self.updates))
        method = ledger.attr(rng.choice(["__call__", "later"]))
        self.ask(ledger, method.with_options(priority=rng.randint(-1, 1)))

    def call_through_client(self, rng):
        try:
            self.ask(self.everywhere, self.stage.attr(rng.choice(["__call__", "later"])))
        except torch_deploy.PoolError as error:
            if "client's call cannot run" not in str(error):
                raise
        else:
            self.counts["nested answers"] += 1

    def update(self, rng):
        ledger, ticket = rng.choice(list(self.updates)), next(_tickets)
        ledger.attr("add").update(ticket)
        self.updates[ledger].append(ticket)

    def stream(self, rng):
        def last_item(ticket):
            with self.everywhere.attr("repeat").stream(ticket) as stream:
                return list(itertools.islice(stream, rng.randint(1, 4)))[-1]

        self.ask(self.everywhere, last_item)

    def lease(self, rng):
        # A lease's interpreter gets no more updates once a restart has retired it.
        with self.pool.acquire(LONG) as python:
            self.ask(self.everywhere, python.local(self.everywhere), may_be_stale=True)

    def cancel(self, rng):
        model = rng.choice([self.stage, self.placed])
        model.attr("later").submit(next(_tickets)).cancel(interrupt=True)

    def restart(self, rng):
        self.pool.restart()

    def resize(self, rng):
        self.pool.resize(5 - self.pool.size)

    def act(self, rng, rare_action):
        usual = [self.call, self.call_through_client, self.update, self.stream, self.lease]
        actions = [*rng.choices([*usual, self.cancel], k=40), rare_action]
        rng.shuffle(actions)
        for action in actions:
            action(rng)

    def check(self):
        """Every replica has had every update once, and all have had them in one order."""
        for ledger, updates in self.updates.items():
            (final,) = {history for _, history, _ in ledger.call_all(0)}
            assert sorted(final) == sorted(updates)
            assert all(history == final[: len(history)] for history in self.histories[ledger])
        assert self.counts["nested answers"] and not self.pool.stats().failure


@pytest.mark.parametrize("max_tasks_per_child", [None, 20])
def test_every_answer_has_the_updates_while_interpreters_come_and_go(seeded, max_tasks_per_child):
    def check(rng):
        with torch_deploy.Pool(2, devices="cpu", max_tasks_per_child=max_tasks_per_child) as pool:
            ledgers = Ledgers(pool)
            rare = [ledgers.restart, ledgers.restart, ledgers.resize, ledgers.resize]
            rngs = [random.Random(rng.random()) for _ in rare]
            with concurrent.futures.ThreadPoolExecutor(len(rare)) as threads:
                list(threads.map(ledgers.act, rngs, rare))
            ledgers.check()

    seeded(check, 1)
