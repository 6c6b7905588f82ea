"""Loads a server on loopback, and keeps every answer with the request that it belongs to."""

import contextlib
import itertools
import random
import select
import socket
import time
from typing import NamedTuple

_PATIENCE_SECONDS = 120


class RequestFailed(Exception):
    pass


class Load(NamedTuple):
    # Of the answers that came in time.
    latencies: list[float]
    # The index of a body, and an answer that it has had.
    answers: set[tuple[int, bytes]]


def _request(route: str, body: bytes) -> bytes:
    headers = f"Host: x\r\nContent-Type: application/octet-stream\r\nContent-Length: {len(body)}"
    return f"POST {route} HTTP/1.1\r\n{headers}\r\n\r\n".encode() + body


def run(port: int, route: str, bodies: list[bytes], connections: int, seconds: float) -> Load:
    """Each connection stays open, and has one request under way."""
    requests = [(index, _request(route, body)) for index, body in enumerate(bodies)]
    upcoming = itertools.cycle(random.sample(requests, len(requests)))
    load = Load([], set())
    # By descriptor: the connection, its request's index, when that was sent, and the answer so far.
    waiting: dict[int, tuple[socket.socket, int, float, bytes]] = {}

    def send(connection: socket.socket, now: float) -> None:
        index, request = next(upcoming)
        connection.sendall(request)
        waiting[connection.fileno()] = connection, index, now, b""

    with contextlib.ExitStack() as stack:
        ready = stack.enter_context(select.epoll())
        opened = [
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            for _ in range(connections)
        ]
        time.sleep(0.1)  # for the server to accept them
        end = time.monotonic() + seconds
        for connection in opened:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            ready.register(connection, select.EPOLLIN)
            send(connection, time.monotonic())
        while waiting:
            if not (events := ready.poll(_PATIENCE_SECONDS)):
                raise RequestFailed(f"{len(waiting)} requests have no answer.")
            for descriptor, _ in events:
                connection, index, sent, data = waiting.pop(descriptor)
                data += (more := connection.recv(4096))
                if not more or not data.startswith(b"HTTP/1.1 200"):
                    raise RequestFailed(f"A request has failed: {data!r}")
                if not data.endswith(b"]"):  # Every answer is a flat list.
                    waiting[descriptor] = connection, index, sent, data
                    continue
                load.answers.add((index, data[data.rindex(b"[") :]))
                if (now := time.monotonic()) < end:
                    load.latencies.append(now - sent)
                    send(connection, now)
                else:
                    ready.unregister(connection)
    return load
