"""Loads a server on loopback. It is cheap enough for one thread to keep 16 workers busy."""

import contextlib
import itertools
import json
import select
import socket
import time
from typing import Any


def _request(route: str, body: bytes) -> bytes:
    headers = f"Host: x\r\nContent-Type: application/octet-stream\r\nContent-Length: {len(body)}"
    return f"POST {route} HTTP/1.1\r\n{headers}\r\n\r\n".encode() + body


def _receive(connection: socket.socket, so_far: bytes) -> bytes:
    """Every answer is a flat list, so one that ends with a bracket is whole."""
    data = so_far + (more := connection.recv(1 << 16))
    if not more or not data.startswith(b"HTTP/1.1 200"):
        raise RuntimeError(f"A request has failed: {data!r}")
    return data


def ask(port: int, route: str, body: bytes) -> Any:
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(_request(route, body))
        data = b""
        while not data.endswith(b"]"):
            data = _receive(connection, data)
    return json.loads(data.partition(b"\r\n\r\n")[2])


def rate_of(port: int, route: str, bodies: list[bytes], connections: int, seconds: float) -> float:
    """Answers a second. Each connection stays open, and has one request under way."""
    requests, answers = itertools.cycle([_request(route, body) for body in bodies]), 0
    with contextlib.ExitStack() as stack:
        ready, waiting = stack.enter_context(select.epoll()), {}
        for _ in range(connections):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            ready.register(connection, select.EPOLLIN)
            waiting[connection.fileno()] = connection, b""
        end = time.monotonic() + seconds
        for connection, _ in waiting.values():
            connection.sendall(next(requests))
        while waiting:
            for number, _ in ready.poll():
                connection, data = waiting.pop(number)
                if not (data := _receive(connection, data)).endswith(b"]"):
                    waiting[number] = connection, data
                elif time.monotonic() < end:
                    answers += 1
                    connection.sendall(next(requests))
                    waiting[number] = connection, b""
                else:
                    ready.unregister(connection)
    return answers / seconds
