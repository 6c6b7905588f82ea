"""HTTP clients for the benchmarks."""

import contextlib
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from typing import NamedTuple

from tests.serving.servers import PATIENCE


class Request(NamedTuple):
    path: str
    body: bytes
    headers: dict


def send(connection, request):
    connection.request("POST", *request)
    response = connection.getresponse()
    body = response.read()
    assert response.status == 200, body
    return body


def rate_of(port, requests, clients, seconds):
    """Answers a second. Each client keeps its connection, and has one request under way."""
    end = time.monotonic() + seconds

    def count_answers(_):
        with contextlib.closing(HTTPConnection("127.0.0.1", port, PATIENCE)) as connection:
            for count, request in enumerate(itertools.cycle(requests)):
                send(connection, request)
                if time.monotonic() > end:
                    return count

    with ThreadPoolExecutor(clients) as threads:
        return sum(threads.map(count_answers, range(clients))) / seconds
