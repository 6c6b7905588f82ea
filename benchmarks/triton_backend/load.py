"""HTTP clients for the benchmark."""

import contextlib
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from typing import Any, NamedTuple

from tests.serving.servers import PATIENCE


class Request(NamedTuple):
    path: str
    body: bytes
    headers: dict[str, Any]


def send(connection: HTTPConnection, request: Request) -> bytes:
    connection.request("POST", *request)
    response = connection.getresponse()
    body = response.read()
    assert response.status == 200, body
    return body


def rate_of(port: int, requests: list[Request], clients: int, seconds: float) -> float:
    """Answers a second. Each client keeps its connection, and has one request under way."""
    end = time.monotonic() + seconds

    def count_answers(_: int) -> int:
        with contextlib.closing(HTTPConnection("127.0.0.1", port, PATIENCE)) as connection:
            for count, request in enumerate(itertools.cycle(requests)):
                send(connection, request)
                if time.monotonic() > end:
                    return count
        return 0

    with ThreadPoolExecutor(clients) as threads:
        return sum(threads.map(count_answers, range(clients))) / seconds
